"""The JSON documents that describe a session to the page."""

import base64
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from vidrift.annotation.audit_score import list_audits
from vidrift.annotation.candidates import ItemSpan, iter_reviewed
from vidrift.annotation.database import Revision
from vidrift.annotation.export import ExportJob
from vidrift.annotation.intervals import Interval
from vidrift.annotation.items import Item
from vidrift.annotation.queues import Suggestion
from vidrift.annotation.session import AnnotationSession
from vidrift.cache.track import merge_spans
from vidrift.datasets import UNWATCHED
from vidrift.datasets.values import MAX_SECONDS
from vidrift.errors import message_formatter

MAX_LISTED_ITEMS = 200
MAX_PREVIEW_ROWS = 300
Document = dict[str, Any]


def describe_status(session: AnnotationSession, item_index: int) -> Document:
    """Return what the page polls. The versions tell it which other documents are outdated."""
    predictor = session.predictor
    score = session.get_score()
    return {
        "project_version": _get_project_version(session),
        "label_version": session.store.version,
        "prediction_version": session.get_prediction_version(item_index),
        "is_training": session.trainer.is_busy,
        "is_indexing": predictor.embeddings is None,
        "progress": round(predictor.progress, 2),
        "model_message": predictor.status,
        "model_error": format_message(session.trainer.error),
        "score": score and score._asdict(),
    }


def describe_project(session: AnnotationSession) -> Document:
    store, files = session.store, session.files
    with store.lock:
        fractions = [_get_reviewed_fraction(item, store.labels[item.key]) for item in session.items]
        durations = [item.end - item.start for item in session.items]
        return {
            "project_version": _get_project_version(session),
            "label_version": store.version,
            "name": session.cache.manifest.name,
            "task": session.task,
            "label_file": str(files.path),
            "imported_file": files.imported_path and files.imported_path.name,
            "is_file_current": files.is_current,
            "write_error": files.write_error,
            "outside_change": _describe_outside_change(session),
            "item_count": len(session.items),
            "failed_count": len(session.cache.failed),
            "seconds": sum(durations),
            "reviewed_count": sum(fraction > 0 for fraction in fractions),
            "reviewed_seconds": float(np.dot(fractions, durations)),
            "classes": _describe_classes(session),
            "allows_overlap": store.settings.allows_overlap,
            "can_undo": bool(store.undo_stack),
            "can_redo": bool(store.redo_stack),
            "blind_check": _describe_blind_check(session),
            "run": session.run and session.run.path.name,
            "supports_text_search": session.search.supports_text,
            "has_focus": session.cache.recipe.has_focus,
        }


def _get_project_version(session: AnnotationSession) -> str:
    files = session.files
    with session.store.lock:
        changes = [change.id for change in files.changes.values()]
        versions = session.store.version, session.blind_check.version
        return repr((*versions, files.is_current, files.write_error, changes))


def _describe_classes(session: AnnotationSession) -> list[Document]:
    counts = Counter[str]()
    spans = defaultdict(list)
    for index, row in iter_reviewed(session.items, session.store.labels):
        counts[row.label] += 1
        spans[row.label, index].append(row.span)
    seconds = defaultdict[str, float](float)
    for (label, _), values in spans.items():
        seconds[label] += sum(end - start for start, end in merge_spans(values))
    return [
        {**item._asdict(), "count": counts[item.name], "seconds": seconds[item.name]}
        for item in session.store.settings.classes
    ]


def _describe_blind_check(session: AnnotationSession) -> Document:
    check = session.blind_check
    span = check.pending
    draw = None
    if span is not None:
        draw = {**_describe_span(span), "has_manual_labels": check.has_manual_labels(span)}
    return {
        "is_active": check.is_active,
        "draw": draw,
        "count": len(list_audits(session.predictor.candidates, session.store.labels)),
        "skipped_count": check.skipped_count,
    }


def _describe_outside_change(session: AnnotationSession) -> Document | None:
    """The rows can hold accepted predictions, so a blind check defers the question."""
    change = next(iter(session.files.changes.values()), None)
    if change is None or session.blind_check.is_active:
        return None

    def describe_row(row: Interval | None) -> Document | None:
        return row and {"label": row.label, "cells": {"source": row.source, **dict(row.cells)}}

    rows = []
    by_risk = sorted(change.differences, key=lambda item: item.kind, reverse=True)
    for difference in by_risk[:MAX_PREVIEW_ROWS]:
        row = difference.old or difference.new
        assert row is not None
        rows.append({
            "kind": difference.kind,
            "name": row.item,
            "start": row.start,
            "end": min(row.end, MAX_SECONDS),
            "old": describe_row(difference.old),
            "new": describe_row(difference.new),
        })  # fmt: skip
    return {
        "id": change.id,
        "file": change.path.name,
        "error": format_message(change.error),
        "counts": Counter(difference.kind for difference in change.differences),
        "rows": rows,
    }


def describe_revision(session: AnnotationSession, revision: Revision) -> Document:
    index = session.item_indices.get(revision.item or "")
    name = None if index is None else session.get_item_name(index)
    return {**revision._asdict(), "item": index, "name": name}


def list_revisions(session: AnnotationSession, before_id: int) -> list[Document]:
    """Return the latest revisions whose id is below `before_id`, the newest first."""
    revisions = [revision for revision in session.store.revisions if revision.id < before_id]
    return [describe_revision(session, item) for item in revisions[: -MAX_LISTED_ITEMS - 1 : -1]]


def list_item_summaries(session: AnnotationSession, query: str, near_index: int) -> Document:
    """Return the items around `near_index` whose name or label contains `query`."""
    labels, query = session.store.labels, query.casefold()
    indices = [
        index
        for index, item in enumerate(session.items)
        if query in item.clip.id.casefold()
        or any(query in row.label.casefold() for row in labels[item.key])
    ]
    position = int(np.searchsorted(indices, near_index)) // (MAX_LISTED_ITEMS // 2)
    first = max(position * (MAX_LISTED_ITEMS // 2) - MAX_LISTED_ITEMS // 4, 0)
    summaries = []
    for index in indices[first : first + MAX_LISTED_ITEMS]:
        item = session.items[index]
        summaries.append({
            "index": index,
            "name": item.clip.id,
            "seconds": item.end - item.start,
            "reviewed": _get_reviewed_fraction(item, labels[item.key]),
            "labels": sorted({row.label for row in labels[item.key]} - {UNWATCHED}),
        })  # fmt: skip
    return {"items": summaries, "match_count": len(indices)}


def describe_item(session: AnnotationSession, index: int) -> Document:
    """During a blind check, an item has neither predictions nor labels."""
    item = session.items[index]
    with session.store.lock:
        is_blind = session.blind_check.is_active
        prediction_version = session.get_prediction_version(index)
        predictions, confidence = session.reveal_predictions(index)
        rows = [] if is_blind else session.store.labels[item.key]
        return {
            "label_version": session.store.version,
            "prediction_version": prediction_version,
            "index": index,
            "name": session.get_item_name(index),
            "start": item.start,
            "end": item.end,
            "labels": [
                {"start": row.start, "end": row.end, "label": row.label, "source": row.source}
                for row in rows
                if row.label != UNWATCHED
            ],
            "predictions": [span._asdict() for span in predictions],
            "confidence": base64.b64encode((255 * confidence).astype(np.uint8).tobytes()).decode(),
        }


def describe_suggestion(suggestion: Suggestion) -> Document:
    span, held_out = suggestion
    predictions = None if held_out is None else [item._asdict() for item in held_out]
    return {**_describe_span(span), "held_out": predictions}


def _describe_span(span: ItemSpan) -> Document:
    return {"item": span.item_index, "start": span.start, "end": span.end}


def describe_export(job: ExportJob) -> Document:
    is_running = job.thread.is_alive()
    header, *rows = job.totals or [[]]
    return {
        "is_running": is_running,
        "error": format_message(job.error),
        "headings": header,
        "totals": rows[:MAX_PREVIEW_ROWS],
        "total_row_count": len(rows),
        "totals_file": job.totals_path and str(job.totals_path),
        "events_file": job.events_path and str(job.events_path),
        "run_directory": job.run and str(job.run.path),
        "score": job.score and job.score._asdict(),
    }


def format_message(message: str | None) -> str | None:
    return message and message_formatter.get()(message)


def _get_reviewed_fraction(item: Item, intervals: list[Interval]) -> float:
    unreviewed = sum(row.end - row.start for row in intervals if row.label == UNWATCHED)
    return 1 - unreviewed / (item.end - item.start)
