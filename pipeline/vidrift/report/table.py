"""Formats scores as rows of text for the terminal, a csv file or the HTML report."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from vidrift.errors import format_list
from vidrift.model_selection.clip_metrics import MAE
from vidrift.model_selection.results import METRIC_TITLES, Evaluation, Result

RARE_TITLES = {"F1 per event", "accuracy per second"}  # shown only if they select the head


def format_percent(score: float | None) -> str:
    return "" if score is None else f"{100 * score:.1f}"


def make_score_table(results: list[Result], hidden_titles: Collection[str] = ()) -> list[list[str]]:
    """Return a header and a row per head, with fractions in percent. Empty columns are omitted."""
    rows = [
        {
            "head": result.head,
            f"{result.metric} {result.unit}".strip(): result.format_score(result.mean),
            "95% interval": _format_interval(result, result.metric, (result.low, result.high)),
            "balanced": format_percent(result.balanced_accuracy),
            "without look-alikes": result.format_score(result.without_near_duplicates),
            "best mean test accuracy": format_percent(result.best_mean_test_accuracy),
            **{
                title: result.format_score(score, title)
                for title, score in result.extra.items()
                if title not in hidden_titles
            },
        }
        for result in results
    ]
    all_titles = dict.fromkeys(title for row in rows for title in row)
    titles = [title for title in all_titles if any(row.get(title) for row in rows)]
    return [titles, *([row.get(title, "") for title in titles] for row in rows)]


def list_hidden_titles(evaluation: Evaluation) -> set[str]:
    return RARE_TITLES - {METRIC_TITLES[evaluation.selection_metric]}


def _format_interval(result: Result, title: str, bounds: Sequence[float]) -> str:
    return " to ".join(result.format_score(bound, title) for bound in bounds)


def group_by_backbone(results: list[Result]) -> dict[str, dict[str, Result]]:
    """Index results by backbone and head. With one cache, its name is the only key."""
    groups: dict[str, dict[str, Result]] = defaultdict(dict)
    for result in results:
        backbone, _, head = result.head.rpartition(": ")
        groups[backbone or result.cache][head] = result
    return groups


def make_cdn_table(results: list[Result]) -> list[list[str]]:
    """Return the CDN paper's Tables I and II: accuracy by reservoir units and backbone."""
    backbones = group_by_backbone(results)
    titles = ("best mean test accuracy", "last epoch's accuracy")
    rows = [["head", "units", *(f"{name}: {title}" for name in backbones for title in titles)]]
    for head, first in next(iter(backbones.values())).items():
        matching = (by_head[head] for by_head in backbones.values())
        scores = (score for r in matching for score in (r.best_mean_test_accuracy, r.mean))
        name = " ".join(word for word in head.split() if not word.startswith("units="))
        rows.append([name, str(first.settings.get("units", "")), *map(format_percent, scores)])
    return rows


def format_warning(evaluation: Evaluation) -> str:
    """Return the line that precedes all scores, or an empty string."""
    return " ".join(filter(None, [_format_chance_warning(evaluation.best), evaluation.caveat]))


def _format_chance_warning(best: Result) -> str | None:
    if best.is_above_chance:
        return None
    f1 = (f", {title} {format_percent(f1)}" for title, f1 in best.extra.items() if "F1" in title)
    scores = " against ".join(best.format_score(s) + best.unit for s in (best.mean, best.chance))
    return (
        f"No better than chance: {best.head} does not differ significantly from guessing "
        f"({best.metric} {scores}{next(f1, '')}). Do not rely on "
        "its predictions. Check the labels, add recordings, or extract with `preset='accurate'`."
    )


def format_saved_head(evaluation: Evaluation) -> str:
    if len(evaluation.results) == 1:
        return f"Saved: {evaluation.best_head}."
    scope = "" if evaluation.split_numbers.any() else " in validation on the training clips"
    title = METRIC_TITLES[evaluation.selection_metric]
    return f"Saved: {evaluation.best_head}, with the best {title}{scope} (see `metric`)."


def make_score_notes(evaluation: Evaluation) -> list[str]:
    """Return the notes that accompany the score table, starting with the split."""
    best, class_count = evaluation.best, len(evaluation.classes)
    notes = [
        f"Split: {evaluation.description}.",
        f"{len(evaluation.clips):,} clips, {class_count:,} classes; chance is {best.chance:.1%}.",
    ]
    if best.metric == MAE:
        notes[1] = (
            f"{len(evaluation.clips):,} clips. The mean absolute error (mae) of always predicting "
            f"the median is {best.format_score(best.chance)}. Coverage is the percentage of true "
            "values inside their 90% prediction intervals."
        )
    if evaluation.timelines:
        scored, count = evaluation.timelines.scored, len(evaluation.timelines.videos)
        notes[1] = (
            f"Tested on {(scored[:, 2] - scored[:, 1]).sum() / 60:,.1f} minutes of {count:,} "
            f"recording(s), with {class_count:,} classes; chance accuracy is {best.chance:.1%}."
        )
    intervals = ", ".join(
        f"{title} {_format_interval(best, title, bounds)}"
        for title, bounds in best.extra_intervals.items()
        if title not in list_hidden_titles(evaluation)
    )
    notes += [f"95% intervals of {best.head}: {intervals}."] if intervals else []
    if tied := [result.head for result in evaluation.results if result.is_tied_with_best]:
        notes.append(f"{best.head} does not differ significantly from {format_list(tied, 8)}.")
    return notes + [note for note in evaluation.notes if note != evaluation.caveat]
