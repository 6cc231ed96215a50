"""ELAN's documents (.eaf), which are XML."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from vidrift.datasets.formats.tables import get_default_video
from vidrift.datasets.label_file import LabelFile
from vidrift.datasets.rows import LabelRow, ReadContext, SourceLocation
from vidrift.datasets.scan import is_video
from vidrift.datasets.values import quote_text
from vidrift.errors import VidriftError

logger = logging.getLogger(__name__)

Intervals = dict[str | None, tuple[float, float]]  # seconds, by annotation id


class Annotation(NamedTuple):
    row: LabelRow  # without labels
    tier: str
    value: str
    participant: str = ""
    annotator: str = ""
    ancestors: frozenset[str] | None = None  # the tier's, if the file has a hierarchy


def parse_file_url(url: str) -> str:
    """Return the path in `file:///C:/a b.mp4` or `./a.mp4`. ELAN encodes no character."""
    return re.sub(r"^file:(/*(?=[A-Za-z]:)|/*(?=/))?", "", url)


def is_document(file: LabelFile) -> bool:
    return "<ANNOTATION_DOCUMENT" in file.text[:2000]


def read_annotations(file: LabelFile, context: ReadContext) -> Iterator[Annotation]:
    units = {header.get("TIME_UNITS") for header in file.xml.iter("HEADER")}
    if not units <= {None, "milliseconds"}:
        raise VidriftError(f"{file.path}: TIME_UNITS is not milliseconds. Save it again in ELAN.")
    template, origin = _find_video(file, context)
    intervals, unaligned_count = _compute_intervals(file), 0
    tiers = {tier.get("TIER_ID", ""): tier for tier in file.xml.iter("TIER")}
    for tier in file.xml.iter("TIER"):
        name, ancestors = tier.get("TIER_ID", ""), _list_ancestors(tier, tiers)
        lineage = [tier, *(tiers[ancestor] for ancestor in ancestors)]
        participant, annotator = (
            next(filter(None, (item.get(key, "").strip() for item in lineage)), "")
            for key in ("PARTICIPANT", "ANNOTATOR")
        )
        attributes = participant, annotator, frozenset(ancestors)
        for number, element in enumerate(tier.iterfind("ANNOTATION/*"), 1):
            if not (interval := intervals.get(element.get("ANNOTATION_ID"))):
                unaligned_count += 1
                continue
            start, end = (round(origin + seconds, 6) for seconds in interval)
            location = SourceLocation(str(file.path), number, f"tier {quote_text(name)}")
            row = template._replace(location=location, start=start, end=end)
            yield Annotation(
                row, name, element.findtext("ANNOTATION_VALUE", "").strip(), *attributes
            )
    if unaligned_count:
        logger.warning(f"{file.path}: skipped {unaligned_count:,} annotations without times.")


def _list_ancestors(tier: Element, tiers: dict[str, Element]) -> list[str]:
    """Return the names of the tier's parent, of that tier's parent, and so on."""
    ancestors: list[str] = []
    while (parent := tier.get("PARENT_REF")) in tiers and parent not in ancestors:
        ancestors.append(parent)
        tier = tiers[parent]
    return ancestors


def _find_video(file: LabelFile, context: ReadContext) -> tuple[LabelRow, float]:
    """Return a row with the first linked video, and the video's time at the document's start."""
    rows = []
    for media in file.xml.iter("MEDIA_DESCRIPTOR"):
        absolute = parse_file_url(media.get("MEDIA_URL", ""))
        path = parse_file_url(media.get("RELATIVE_MEDIA_URL", "")) or absolute
        if is_video(path):
            origin = _parse_milliseconds(file, media.get("TIME_ORIGIN", "0"))
            rows.append((LabelRow(file.location, path, fallback_video=absolute or None), origin))
    if not rows:
        return LabelRow(file.location, get_default_video(file, context)), 0.0
    if name := context.overrides.get_setting("video"):
        rows.sort(key=lambda pair: not f"/{pair[0].video}".endswith(f"/{name}"))
        rows[0] = rows[0][0]._replace(video=name, fallback_video=None), rows[0][1]
    context.summary.add_ignored("other linked videos", *(row.video for row, _ in rows[1:]))
    return rows[0]


def _compute_intervals(file: LabelFile) -> Intervals:
    slots = {
        slot.get("TIME_SLOT_ID"): _parse_milliseconds(file, value)
        for slot in file.xml.iter("TIME_SLOT")
        if (value := slot.get("TIME_VALUE")) is not None
    }
    intervals: Intervals = {}
    children = defaultdict[str | None, list[list[Element]]](list)  # by parent id, then by tier
    for tier in file.xml.iter("TIER"):
        aligned = {
            element.get("ANNOTATION_ID"): (
                element.get("TIME_SLOT_REF1"),
                element.get("TIME_SLOT_REF2"),
            )
            for element in tier.iter("ALIGNABLE_ANNOTATION")
        }
        _interpolate_slots(dict(aligned.values()), slots)
        intervals |= {
            key: (slots[first], slots[last])
            for key, (first, last) in aligned.items()
            if first in slots and last in slots
        }
        siblings = defaultdict(list)
        for element in tier.iter("REF_ANNOTATION"):
            siblings[element.get("ANNOTATION_REF")].append(element)
        for parent, elements in siblings.items():
            children[parent].append(_sort_siblings(elements))
    # As in ELAN's display, symbolic subdivisions divide their parent's interval equally.
    pending = list(intervals)
    while pending:
        start, end = intervals[parent := pending.pop()]
        for elements in children.pop(parent, []):
            length = (end - start) / len(elements)
            for index, element in enumerate(elements):
                pending.append(key := element.get("ANNOTATION_ID"))
                intervals[key] = (start + index * length, start + (index + 1) * length)
    return intervals


def _interpolate_slots(
    successors: dict[str | None, str | None], slots: dict[str | None, float]
) -> None:
    """Space the unaligned boundaries of a time subdivision equally between the aligned ones."""
    for first in [slot for slot in successors if slot in slots]:
        chain = [successors.pop(first)]
        while chain[-1] not in slots and chain[-1] in successors:
            chain.append(successors.pop(chain[-1]))
        if chain[-1] in slots:
            length = (slots[chain[-1]] - slots[first]) / len(chain)
            slots.update({slot: slots[first] + i * length for i, slot in enumerate(chain[:-1], 1)})


def _sort_siblings(elements: list[Element]) -> list[Element]:
    """Follow the PREVIOUS_ANNOTATION links if they form one chain."""
    by_previous = {element.get("PREVIOUS_ANNOTATION"): element for element in elements}
    chain, key = [], None
    while (element := by_previous.pop(key, None)) is not None:
        chain.append(element)
        key = element.get("ANNOTATION_ID")
    return chain if len(chain) == len(elements) else elements


def _parse_milliseconds(file: LabelFile, text: str) -> float:
    """Return the value in seconds."""
    if not re.fullmatch(r"\d{1,10}", text.strip()):
        raise VidriftError(f"{file.path}: invalid time {quote_text(text)}. Save it again in ELAN.")
    return int(text) / 1000
