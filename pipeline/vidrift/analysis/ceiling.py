"""A model's held-out agreement with its labels, beside a second rater's agreement with them."""

from vidrift.analysis.human_labels import resolve_unmarked_ends
from vidrift.analysis.reliability import align_pair, restrict_to_common_time, score_class
from vidrift.analysis.results import format_agreement
from vidrift.analysis.sources import SourceReader
from vidrift.datasets import UNWATCHED
from vidrift.errors import VidriftError, check_choice
from vidrift.files import PathLike
from vidrift.model_selection.results import Evaluation


def make_rater_table(
    evaluation: Evaluation, second_rater: PathLike, name: str | None = None, head: str | None = None
) -> list[list[str]]:
    """Return a header, and for each class a row for the model and one for the rater.

    Both are scored against the training labels, on the held-out time that the rater labelled.
    `name` selects one of several raters in `second_rater`.
    """
    if (timelines := evaluation.timelines) is None:
        raise VidriftError("`second_rater` requires a run with `task='segmentation'`.")
    check_choice("head in this run", head or evaluation.best_head, timelines.predicted)
    reader = SourceReader()
    true, predicted = (
        reader.read_held_out("The run", timelines, intervals, evaluation.classes)
        for intervals in (timelines.true, timelines.predicted[head or evaluation.best_head])
    )
    rater = reader.read_recordings(second_rater, columns={"rater": name} if name else None)
    keys = true.pair_with(rater)
    durations = {other: true[key].end for key, other in keys.items()}
    resolve_unmarked_ends(rater, None, durations, fallback=UNWATCHED)
    rater_pairs, model_pairs = [], []
    for key, other in keys.items():
        for pair in restrict_to_common_time([align_pair(true[key], rater[other])]):
            rater_pairs.append(pair)
            model_pairs.append((pair[0], predicted[key].labels.restrict_to(pair[0].scored)))
    if not rater_pairs:
        raise VidriftError(
            f"{rater.source_name} has no labels in the run's held-out time. Pass labels of "
            "its test recordings as `second_rater`."
        )
    labels = sorted({label for ethogram, _ in rater_pairs for label in ethogram.bouts})
    scores = [score_class(pairs, n) for n in labels for pairs in (model_pairs, rater_pairs)]
    header, *rows = format_agreement(scores, ("labels", "found"))
    scorers = ["scored by", *(["model", "second rater"] * len(labels))]
    return [
        [row[0], scorer, *row[1:]] for row, scorer in zip([header, *rows], scorers, strict=True)
    ]
