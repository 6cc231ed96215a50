"""ELAN's documents and exports. Each annotation on a selected tier becomes an interval."""

import logging
from collections import defaultdict

from vidrift.datasets.formats import elan_document, elan_export
from vidrift.datasets.formats.elan_document import Annotation
from vidrift.datasets.label_file import LabelFile
from vidrift.datasets.rows import LabelRow, ReadContext
from vidrift.datasets.values import normalize_text, quote_text

logger = logging.getLogger(__name__)

PARTICIPANT = "participant"


def is_elan_file(file: LabelFile) -> bool:
    return elan_document.is_document(file) or elan_export.is_export(file)


def read_rows(files: list[LabelFile], context: ReadContext) -> list[LabelRow]:
    """The class is the annotation's value or, on a tier without any values, the tier's name."""
    annotations: list[Annotation] = []
    for file in files:
        reader = elan_document if elan_document.is_document(file) else elan_export
        annotations += reader.read_annotations(file, context)
    tiers = list(dict.fromkeys(annotation.tier for annotation in annotations))
    selected = set(context.overrides.select_names(tiers))
    valued = {annotation.tier for annotation in annotations if annotation.value}
    if not context.overrides.has_key("label"):
        selected -= _find_container_tiers(annotations, valued)
    context.summary.add_used("tiers", *(quote_text(t) for t in tiers if t and t in selected))
    context.summary.add_ignored("tiers", *(quote_text(t) for t in tiers if t not in selected))
    has_groups = context.overrides.find_indices("group", [PARTICIPANT])
    annotations, rows = [item for item in annotations if item.tier in selected], []
    for item in annotations:
        if label := normalize_text(item.value if item.tier in valued else item.tier):
            group = normalize_text(item.participant) if has_groups else None
            rows.append(item.row._replace(labels=(label,), group=group or None))
    if empty_count := len(annotations) - len(rows):
        logger.warning(f"{files[0].path}: skipped {empty_count:,} empty annotations.")
    return rows


def _find_container_tiers(annotations: list[Annotation], valued: set[str]) -> set[str]:
    """Return the tiers without values that only supply the intervals of dependent tiers."""
    containers = {tier for item in annotations if item.value for tier in item.ancestors or ()}
    # An export omits the hierarchy, but a dependent annotation has its parent's interval.
    exported = [item for item in annotations if item.ancestors is None]
    valued_intervals = {_get_interval(item) for item in exported if item.value}
    is_shared = defaultdict(list)
    for item in exported:
        is_shared[item.tier].append(_get_interval(item) in valued_intervals)
    containers |= {tier for tier, flags in is_shared.items() if 2 * sum(flags) >= len(flags)}
    return containers - valued


def _get_interval(annotation: Annotation) -> tuple[str, float | None, float | None]:
    return annotation.row.video, annotation.row.start, annotation.row.end
