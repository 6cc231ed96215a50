"""Ranks the heads of several runs, and detects runs whose scores are not comparable."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from vidrift.datasets import Clip
from vidrift.errors import VidriftError
from vidrift.files import PathLike, write_csv
from vidrift.model_selection.results import Evaluation, Result
from vidrift.report.html import write_page
from vidrift.report.table import RARE_TITLES, make_score_table

# Ids are invariant to moving the videos, and paths to changing the label file.
CLIP_KEYS: tuple[Callable[[Clip], Hashable], ...] = (
    lambda clip: clip.id,
    lambda clip: (clip.path, clip.interval),
)


@dataclass(frozen=True)
class Comparison:
    runs: Mapping[str, Evaluation]  # by name

    @property
    def ranked(self) -> list[tuple[str, Result]]:
        pairs = [(name, result) for name, run in self.runs.items() for result in run.results]
        return sorted(
            pairs, key=lambda pair: (pair[1].metric, -pair[1].get_score(pair[1].metric.lower()))
        )

    def make_table(self) -> list[list[str]]:
        """Return a header and a row for every head of every run, the best first."""
        names, results = zip(*self.ranked, strict=True)
        rows = make_score_table(list(results), RARE_TITLES)
        return [[name, *row] for name, row in zip(("run", *names), rows, strict=True)]

    @cached_property
    def differences(self) -> list[str]:
        """A sentence for each run that was not scored like the first."""
        (first_name, first), *others = self.runs.items()
        return [
            f"{name} was not scored {difference} as {first_name}, so the two are not comparable."
            for name, other in others
            if (difference := _find_difference(first, other))
        ]

    @property
    def notes(self) -> list[str]:
        return self.differences or ["All runs were scored on the same clips, labels and split."]

    def to_json(self) -> dict[str, Any]:
        results = [{"run": name, **result.to_json()} for name, result in self.ranked]
        return {"results": results, "comparable": not self.differences, "notes": self.notes}

    def write(self, path: PathLike) -> None:
        """Write an HTML page or a csv file, by the suffix of `path`."""
        path = Path(path).expanduser()
        if path.suffix.lower() == ".csv":
            header, *rows = self.make_table()
            splits = [[*row, self.runs[row[0]].description] for row in rows]
            write_csv(path, [[*header, "split"], *splits])
        elif path.suffix.lower() in (".html", ".htm"):
            write_page(path, "comparison.html", comparison=self)
        else:
            raise VidriftError(f"`out={str(path)!r}` must end in .html or .csv.")


def _find_difference(first: Evaluation, other: Evaluation) -> str | None:
    for key in CLIP_KEYS:
        labels = [{key(clip): set(clip.labels) for clip in run.clips} for run in (first, other)]
        if labels[0].keys() != labels[1].keys():
            continue
        if labels[0] != labels[1] or first.target_type != other.target_type:
            return "with the same labels"
        return (
            None
            if _get_test_sets(first, key) == _get_test_sets(other, key)
            else "on the same split"
        )
    return "on the same clips"


def _get_test_sets(run: Evaluation, key: Callable[[Clip], Hashable]) -> set[frozenset[Hashable]]:
    test_sets = (run.tested[run.split_numbers == index] for index in np.unique(run.split_numbers))
    return {frozenset(key(run.clips[row]) for row in rows) for rows in test_sets}
