"""The JSON documents that describe a session to the page."""

import base64
from collections import Counter
from typing import Any

import numpy as np

from vidrift.annotation.candidates import iter_reviewed
from vidrift.annotation.export import ExportJob
from vidrift.annotation.intervals import Interval
from vidrift.annotation.items import Item
from vidrift.annotation.queues import Suggestion
from vidrift.annotation.session import AnnotationSession
from vidrift.datasets import UNWATCHED
from vidrift.errors import message_formatter
from vidrift.model_selection.splits import ACCEPTED

MAX_LISTED_ITEMS = 200
MAX_PREVIEW_ROWS = 300
Document = dict[str, Any]


def describe_status(session: AnnotationSession, item_index: int) -> Document:
    """Return what the page polls. The versions tell it which other documents are outdated."""
    predictor, score = session.predictor, session.predictor.score
    return {
        "label_version": session.store.version,
        "prediction_version": predictor.get_revision(item_index),
        "is_training": session.trainer.is_busy,
        "is_indexing": predictor.embeddings is None,
        "progress": round(predictor.progress, 2),
        "model_message": predictor.status,
        "model_error": format_message(session.trainer.error),
        "score": score and score._asdict(),
        "skipped_audit_count": len(session.queues.skipped_audits),
    }


def describe_project(session: AnnotationSession) -> Document:
    store = session.store
    version, labels = store.version, store.labels
    counts, seconds, accepted_count = Counter[str](), Counter[str](), 0
    for _, interval in iter_reviewed(session.items, labels):
        counts[interval.label] += 1
        seconds[interval.label] += interval.end - interval.start  # type: ignore[assignment]
        accepted_count += interval.source == ACCEPTED
    fractions = [_get_reviewed_fraction(item, labels[item.key]) for item in session.items]
    durations = [item.end - item.start for item in session.items]
    return {
        "label_version": version,
        "name": session.cache.manifest.name,
        "task": session.task,
        "label_file": str(store.table.path),
        "item_count": len(session.items),
        "failed_count": len(session.cache.failed),
        "seconds": sum(durations),
        "reviewed_count": sum(fraction > 0 for fraction in fractions),
        "reviewed_seconds": float(np.dot(fractions, durations)),
        "accepted_count": accepted_count,
        "classes": [
            {**item._asdict(), "count": counts[item.name], "seconds": seconds[item.name]}
            for item in store.settings.classes
        ],
        "allows_overlap": store.settings.allows_overlap,
        "can_undo": bool(store.undo_steps),
        "can_redo": bool(store.redo_steps),
        "error": format_message(store.error),
        "notice": store.notice,
        "run": session.run and session.run.path.name,
        "supports_text_search": session.search.supports_text,
    }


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
    item, predictor = session.items[index], session.predictor
    versions = {
        "label_version": session.store.version,
        "prediction_version": predictor.get_revision(index),
    }
    confidence = (255 * predictor.get_confidence(index)).astype(np.uint8)
    return {
        **versions,
        "index": index,
        "name": item.clip.id,
        "start": item.start,
        "end": item.end,
        "labels": [
            {"start": row.start, "end": row.end, "label": row.label, "source": row.source}
            for row in session.store.labels[item.key]
            if row.label != UNWATCHED
        ],
        "predictions": [span._asdict() for span in session.get_predictions(index)],
        "confidence": base64.b64encode(confidence.tobytes()).decode(),
    }


def describe_suggestion(suggestion: Suggestion) -> Document:
    (index, start, end), held_out = suggestion
    predictions = None if held_out is None else [span._asdict() for span in held_out]
    return {"item": index, "start": start, "end": end, "held_out": predictions}


def describe_export(job: ExportJob) -> Document:
    is_running, run, totals = job.thread.is_alive(), job.run, job.totals
    return {
        "is_running": is_running,
        "error": format_message(job.error),
        "totals": totals and totals[:MAX_PREVIEW_ROWS],
        "total_row_count": len(totals or ()),
        "totals_file": job.totals_path and str(job.totals_path),
        "run_directory": run and str(run.path),
    }


def format_message(message: str | None) -> str | None:
    return message and message_formatter.get()(message)


def _get_reviewed_fraction(item: Item, intervals: list[Interval]) -> float:
    unreviewed = sum(row.end - row.start for row in intervals if row.label == UNWATCHED)
    return 1 - unreviewed / (item.end - item.start)
