"""Validation of any reader's rows, and their assembly into a manifest."""

import logging
import os
from collections import Counter
from operator import attrgetter
from pathlib import Path
from typing import Any

from vidrift.datasets.class_names import find_canonical_names
from vidrift.datasets.formats import get_format
from vidrift.datasets.groups import assign_groups, group_by_individual
from vidrift.datasets.manifest import Clip, Manifest
from vidrift.datasets.overlaps import infer_individuals
from vidrift.datasets.parts import combine_unwatched_time, infer_raters
from vidrift.datasets.raters import select_raters
from vidrift.datasets.rows import ErrorCollector, LabelRow, ReadContext, SourceLocation
from vidrift.datasets.values import (
    LABEL_SOURCES,
    UNWATCHED,
    format_seconds,
    make_clip_id,
    quote_text,
)
from vidrift.errors import VidriftError, format_list

logger = logging.getLogger(__name__)

# Below this fraction of clips, conflicting labels for a whole video are probably mistakes.
MIN_MULTI_LABEL_FRACTION = 0.1
DUPLICATE_KIND = "duplicate rows"


def assemble_manifest(
    name: str, rows: list[LabelRow], format_name: str, base: Path, context: ReadContext
) -> Manifest:
    """Merge `rows`, whose paths are relative to `base`, into clips. Raise all collected errors."""
    label_format, errors = get_format(format_name), context.errors
    rows = _normalize_spellings(context.source, rows, label_format.has_typed_groups)
    rows = combine_unwatched_time(select_raters(infer_raters(rows), context))
    if context.group_by is not None:
        rows = list(assign_groups(rows, context.group_by, errors))
    elif not any(row.group for row in rows):
        rows = group_by_individual(context.source, rows)
    rows = infer_individuals(rows)
    merged, conflicts = _merge_rows(rows, label_format.allows_duplicates, errors)
    multi_label = label_format.is_multi_label
    if not multi_label and (examples := [row for row in merged.values() if len(row.labels) > 1]):
        is_explicit = label_format.allows_duplicates or any(len(set(r.labels)) > 1 for r in rows)
        is_explicit |= all(row.start or row.end for row in examples)  # simultaneous events
        multi_label = is_explicit or len(examples) >= max(2, MIN_MULTI_LABEL_FRACTION * len(merged))
        if multi_label:
            logger.warning(
                f"{examples[0].location}: a clip has several labels "
                f"({format_list(examples[0].labels)}), so the data is read as multi-label. "
                f"{len(examples):,} of {len(merged):,} clips have several."
            )
        else:
            for first, row in conflicts:
                errors.add(row.location, _format_label_conflict(first, row), DUPLICATE_KIND)
    errors.raise_if_any()
    if not merged:
        raise VidriftError(
            f"{context.source} lists no clips. Add a row for each clip. {context.summary}"
        )
    context.overrides.check_applied(context.source)
    _warn_of_missing_values(context.source, list(merged.values()), multi_label)
    root, clips = str(base.resolve()), []
    for clip_id, row in merged.items():
        path = os.path.normpath(os.path.join(root, row.video))  # noqa: PTH118 (pathlib is slower)
        clips.append(
            Clip(
                id=clip_id,
                path=path,
                labels=row.labels,
                start=row.start,
                end=row.end,
                crop=row.crop or context.crop,
                group=row.group,
                split=row.split,
                source=row.source,
                individual=row.individual,
                rater=row.rater,
            )
        )
    if format_name != "video":
        logger.info(f"Read {len(clips):,} clip(s) from {context.source}. {context.summary}")
    return Manifest(name, clips, multi_label, format_name)


def _normalize_spellings(source: str, rows: list[LabelRow], include_groups: bool) -> list[LabelRow]:
    labels = find_canonical_names(source, "labels", (name for row in rows for name in row.labels))
    if labels:
        rows = [row._replace(labels=tuple(labels.get(n, n) for n in row.labels)) for row in rows]
    for role in ("group", "individual", "rater") if include_groups else ():
        names = filter(None, map(attrgetter(role), rows))
        if canonical := find_canonical_names(source, f"{role}s", names):
            rows = [_rename_value(row, role, canonical) for row in rows]
    return rows


def _rename_value(row: LabelRow, role: str, canonical: dict[str, str]) -> LabelRow:
    changes: dict[str, Any] = {role: canonical.get(getattr(row, role), getattr(row, role))}
    return row._replace(**changes)


def _merge_rows(
    rows: list[LabelRow], allows_duplicates: bool, errors: ErrorCollector
) -> tuple[dict[str, LabelRow], list[tuple[LabelRow, LabelRow]]]:
    """Return one row per clip id, and the pairs of rows that give one clip different labels."""
    merged: dict[str, LabelRow] = {}
    rows_by_label: dict[str, dict[str, LabelRow]] = {}  # for each clip id with several rows
    conflicts = []
    individuals = {(row.video, row.individual) for row in rows if row.labels != (UNWATCHED,)}
    individual_counts = Counter(video for video, _ in individuals)
    for row in rows:
        if row.end is not None and row.end <= (row.start or 0):
            start, end = format_seconds(row.start or 0), format_seconds(row.end)
            message = f"the interval ends at {end} s, which is not after its start at {start} s."
            errors.add(row.location, message, "invalid intervals")
            continue
        individual = row.individual if individual_counts[row.video] > 1 else None
        clip_id = make_clip_id(row.video, row.start, row.end, row.crop, individual)
        if (first := merged.setdefault(clip_id, row)) is row:
            continue
        if clip_id not in rows_by_label:
            rows_by_label[clip_id] = dict.fromkeys(first.labels, first)
        labels = rows_by_label[clip_id]
        if row.source != first.source:  # the source that depends most on a model applies
            sources = (name for name in LABEL_SOURCES if name in (row.source, first.source))
            merged[clip_id] = first._replace(source=next(sources))
        if (row.group, row.split) != (first.group, first.split):
            column = "group" if row.split == first.split else "split"
            reference = first.location.format_relative(row.location)
            message = f"{quote_text(clip_id)} has another {column} in {reference}."
            errors.add(row.location, f"{message} Delete or correct one row.", DUPLICATE_KIND)
        elif new_labels := [label for label in row.labels if label not in labels]:
            labels.update(dict.fromkeys(new_labels, row))
            conflicts.append((first, row))
        elif not allows_duplicates:
            original = (labels[row.labels[0]] if row.labels else first).location
            reference = original.format_relative(row.location)
            message = f"{quote_text(clip_id)} is a duplicate of {reference}. Delete one of them."
            errors.add(row.location, message, DUPLICATE_KIND)
    for clip_id, row in merged.items():
        if clip_id in rows_by_label or len(row.labels) > 1:
            names = rows_by_label.get(clip_id) or set(row.labels)
            merged[clip_id] = row._replace(labels=tuple(sorted(names)))
    return merged, conflicts


def check_file_consistency(rows: list[LabelRow], context: ReadContext) -> None:
    """Of several label files, all or none must have splits, and likewise groups."""
    files = {row.location.file for row in rows}
    for role in ("split",) if context.group_by is not None else ("split", "group"):
        complete = {row.location.file for row in rows if getattr(row, role)}
        for file in sorted(files - complete) if complete else ():
            message = f'it has no {role}s, but {min(complete)} has. Add a "{role}" column.'
            context.errors.add(SourceLocation(file), message, "inconsistent files")


def _format_label_conflict(first: LabelRow, row: LabelRow) -> str:
    reference = first.location.format_relative(row.location)
    return (
        f"{quote_text(row.video)} is {quote_text(format_list(row.labels))} here and "
        f"{quote_text(format_list(first.labels))} in {reference}. Delete the "
        'wrong row or, if the clip has both labels, write them in one cell, as "a;b".'
    )


def _warn_of_missing_values(source: str, rows: list[LabelRow], multi_label: bool) -> None:
    annotated = [row for row in rows if row.labels != (UNWATCHED,)]
    unlabelled = [row for row in annotated if not (row.labels or multi_label)]
    ungrouped = [row for row in annotated if not row.group]
    for column, missing in (("label", unlabelled), ("group", ungrouped)):
        if 0 < len(missing) < len(annotated):
            names = [f"row {r.location.row}" if r.location.row else r.video for r in missing]
            counts = f"{len(missing):,} of {len(rows):,} clips"
            logger.warning(f"{source}: no {column} for {counts}: {format_list(names)}.")
