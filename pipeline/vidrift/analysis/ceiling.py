"""A model's held-out agreement with its labels, beside a second rater's agreement with them."""

from collections.abc import Sequence
from typing import Any

from vidrift.analysis.reliability import align_pair, restrict_to_common_time, score_class
from vidrift.analysis.sources import SourceReader
from vidrift.errors import VidriftError
from vidrift.labels import LabelSource
from vidrift.model_selection.results import HeldOutTimelines


def score_ceiling(
    timelines: HeldOutTimelines,
    classes: Sequence[str],
    head: str,
    second_rater: LabelSource,
    **options: Any,
) -> list[dict[str, Any]]:
    """Return each class's `ClassAgreement` fields for the "model" and for the "second rater".

    Both are scored against the training labels, on the held-out time that the rater also scored.
    `options` go to `read_manifest`.
    """
    reader = SourceReader()
    true = reader.read_held_out("The run", timelines, timelines.true, classes)
    predicted = reader.read_held_out("The run", timelines, timelines.predicted[head], classes)
    labels = reader.classes
    rater = reader.read_recordings(second_rater, **options)
    rater_pairs, model_pairs = [], []
    for key, other in true.pair_with(rater).items():
        for pair in restrict_to_common_time([align_pair(true[key], rater[other])]):
            rater_pairs.append(pair)
            model_pairs.append((pair[0], predicted[key].labels.restrict_to(pair[0].scored)))
    if not rater_pairs:
        raise VidriftError(f"{rater.source_name} scored none of the run's held-out time.")
    return [
        {"scorer": scorer, **score_class(pairs, label)._asdict()}
        for label in labels
        for scorer, pairs in (("model", model_pairs), ("second rater", rater_pairs))
    ]
