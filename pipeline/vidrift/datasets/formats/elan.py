"""ELAN's documents and exports. Each annotation on a selected tier becomes an interval."""

import logging
from collections import defaultdict
from itertools import groupby
from operator import attrgetter
from typing import Any
from urllib.parse import unquote

from vidrift.datasets.formats import elan_document, elan_export
from vidrift.datasets.formats.elan_document import Annotation
from vidrift.datasets.label_file import LabelFile
from vidrift.datasets.overlaps import find_overlap
from vidrift.datasets.overrides import format_override
from vidrift.datasets.rows import LabelRow, ReadContext
from vidrift.datasets.values import normalize_text, quote_text

logger = logging.getLogger(__name__)

ATTRIBUTES = ("participant", "annotator", "tier")


def is_elan_file(file: LabelFile) -> bool:
    return elan_document.is_document(file) or elan_export.is_export(file)


def list_aliases(video: str) -> list[str]:
    """Unlike ELAN, other programs that write its documents percent-encode the video's URL."""
    return [unquote(video)] if "%" in video else []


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
    roles = _assign_attributes(context)
    annotations = [item for item in annotations if item.tier in selected]
    rows, tier_by_row = [], {}
    for item in annotations:
        if label := normalize_text(item.value if item.tier in valued else item.tier):
            names: dict[str, Any] = {
                role: normalize_text(getattr(item, name)) or None for role, name in roles.items()
            }
            rows.append(item.row._replace(labels=(label,), **names))
            tier_by_row[id(rows[-1])] = item.tier
    if not context.overrides.has_key("label"):
        _check_tiers(rows, tier_by_row, context)
    if empty_count := len(annotations) - len(rows):
        logger.warning(f"{files[0].path}: skipped {empty_count:,} empty annotations.")
    return rows


def _assign_attributes(context: ReadContext) -> dict[str, str]:
    """Return the attribute of a tier that supplies each role."""
    ignored = [ATTRIBUTES[i] for i in context.overrides.find_indices("ignore", ATTRIBUTES[:2])]
    defaults = {"individual": "participant", "rater": "annotator"}
    roles = {role: name for role, name in defaults.items() if name not in ignored}
    for role in ("group", "individual", "rater"):
        for index in context.overrides.find_indices(role, ATTRIBUTES):
            roles[role] = ATTRIBUTES[index]
    return roles


def _check_tiers(rows: list[LabelRow], tier_by_row: dict[int, str], context: ReadContext) -> None:
    """Tiers with one label at the same time may be raters, individuals or parts of a body."""
    for _, document_rows in groupby(rows, key=attrgetter("location.file")):
        pair = find_overlap(document_rows, lambda row: tier_by_row[id(row)], include_equal=False)
        if pair:
            tiers = [tier_by_row[id(row)] for row in pair]
            message = (
                f"the tiers {quote_text(tiers[0])} and {quote_text(tiers[1])} both have "
                f"{quote_text(pair[1].labels[0])} at {pair[1].start:g} s. If they are individuals, "
                f"pass {format_override('individual', 'tier')}. If they are raters, select one, as "
                f"in {format_override('label', tiers[0])}. To merge them, select both."
            )
            context.errors.add(pair[1].location, message, "overlapping tiers")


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
