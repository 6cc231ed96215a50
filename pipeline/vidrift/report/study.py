"""A study's results: a table in the paper's layout, scores with intervals, and a plot."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vidrift.files import write_csv
from vidrift.model_selection.results import Result
from vidrift.report.charts import PlotPoint, plot_study
from vidrift.report.figures import save_figure
from vidrift.report.table import format_percent


@dataclass(frozen=True)
class Trial:
    head: str  # with its swept settings, except the one that the study varies
    value: str | None  # of the study's setting; None for a head that lacks it
    result: Result
    costs: dict[str, float] = field(default_factory=dict)  # by column title

    @property
    def percentage(self) -> str:
        return format_percent(self.result.mean)

    @property
    def point(self) -> PlotPoint:
        result = self.result
        return PlotPoint(self.value, 100 * result.mean, (100 * result.low, 100 * result.high))


@dataclass(frozen=True)
class Study:
    """The results of `run_study`.

    Attributes:
        name: The study's name.
        setting: The setting that it varies.
        trials: A `Trial` for each head and value of the setting.
        notes: How the clips were split, and caveats.

    Example:
        >>> from vidrift.training.studies import Task, run_study
        >>> study = run_study("permutation", Task.from_cache("features"), ["mean"])
        >>> study.table(), study.records(), study.notes
    """

    name: str
    setting: str
    trials: list[Trial]
    notes: list[str]

    def records(self) -> list[dict[str, Any]]:
        """Return a dict for each trial, with scores from 0 to 1."""
        keys = ("metric", "mean", "std", "low", "high", "chance", "without_lookalikes")
        return [
            {"head": trial.head, self.setting: trial.value}
            | {key: trial.result.to_json()[key] for key in keys}
            | trial.costs
            for trial in self.trials
        ]

    def table(self) -> list[list[Any]]:
        """Return a header and rows, with scores in percent."""
        title, trials = self._score_title, self.trials
        if trials[0].costs:
            return [["head", self.setting, *trials[0].costs, title]] + [
                [t.head, t.value or "", *(f"{c:.3f}" for c in t.costs.values()), t.percentage]
                for t in trials
            ]
        values = list(dict.fromkeys(trial.value for trial in trials if trial.value is not None))
        rows: list[list[Any]] = [[title, *(f"{self.setting}={value}" for value in values)]]
        for head, line in self._group_by_head().items():
            scores = {trial.value or values[0]: trial.percentage for trial in line}
            rows.append([head, *(scores.get(value, "") for value in values)])
            if self.name == "permutation":
                rows[0] = [title, *values, *(f"{value} drop" for value in values[1:])]
                drops = (line[0].result.mean - trial.result.mean for trial in line[1:])
                # Numbers, because `format_csv` escapes strings that start with a minus sign.
                rows[-1] += [float(format_percent(drop)) for drop in drops]
        return rows

    def write(self, directory: Path) -> None:
        """Write NAME.csv, NAME-scores.csv and NAME.png."""
        records, lines = self.records(), self._group_by_head()
        write_csv(directory / f"{self.name}.csv", self.table())
        rows = [list(records[0]), *(list(record.values()) for record in records)]
        write_csv(directory / f"{self.name}-scores.csv", rows)
        panels = {
            title: {h: [PlotPoint(t.value, t.costs[title]) for t in lines[h]] for h in lines}
            for title in self.trials[0].costs
        }
        panels[self._score_title] = {head: [t.point for t in lines[head]] for head in lines}
        save_figure(plot_study(panels, self.setting), directory / f"{self.name}.png")

    @property
    def _score_title(self) -> str:
        return f"{self.trials[0].result.metric} %"

    def _group_by_head(self) -> dict[str, list[Trial]]:
        lines: dict[str, list[Trial]] = {}
        for trial in self.trials:
            lines.setdefault(trial.head, []).append(trial)
        return lines
