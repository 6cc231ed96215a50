"""The queues of spans to review: active learning, search and probable errors."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from vidrift.annotation.candidates import ItemSpan, iter_reviewed
from vidrift.annotation.intervals import Interval, find_unreviewed_spans
from vidrift.annotation.predictor import PredictedSpan, Predictor
from vidrift.annotation.store import LabelStore
from vidrift.datasets import BACKGROUND, UNWATCHED
from vidrift.datasets.values import quote_text
from vidrift.errors import VidriftError
from vidrift.retrieval.active_learning import (
    rank_class_candidates,
    rank_label_errors,
    select_next_rows,
)

MIN_SPAN_FRACTION = 1 / 3  # of a window
MAX_EXTENSION = 2  # windows on each side


class Suggestion(NamedTuple):
    span: ItemSpan
    held_out: list[PredictedSpan] | None = None  # a prediction that contradicts the span's label


class SuggestionQueues:
    """Each method returns the first `count` suggestions that have not been skipped."""

    def __init__(self, store: LabelStore, predictor: Predictor) -> None:
        self._store, self._predictor, self._candidates = store, predictor, predictor.candidates
        self._is_skipped = np.zeros(len(self._candidates.spans), bool)
        self._skipped_spans: set[ItemSpan] = set()
        self._confirmed = store.database.read_marks("confirmed")

    def skip(self, span: ItemSpan) -> None:
        self._skipped_spans.add(span)
        self._is_skipped[self._candidates.find_rows(*span)] = True

    def confirm_labels(self, span: ItemSpan) -> None:
        """Never dispute the current labels of `span` again, in this session or a later one."""
        key = self._candidates.items[span.item_index].key
        mark = (key, span.start, span.end, sorted({row.label for row in self._find_rows(span)}))
        self._store.database.add_mark("confirmed", mark)
        self._confirmed.append(mark)

    def suggest_next(self, count: int, target: str | None = None) -> list[Suggestion]:
        """Return the most informative spans, or with `target` probable examples of that class."""
        assert self._predictor.embeddings is not None
        labels, vectors = self._store.labels, self._predictor.embeddings.unit_vectors
        classes = sorted({row.label for _, row in iter_reviewed(self._candidates.items, labels)})
        matrix = self._candidates.encode_labels(labels, classes)
        labelled, is_available = np.flatnonzero(matrix.any(1)), ~matrix.any(1) & ~self._is_skipped
        if (is_unreserved := is_available & ~self._candidates.is_reserved).any():
            is_available = is_unreserved
        available = np.flatnonzero(is_available)
        if target is None:
            uncertainty = self._predictor.uncertainty
            rows = select_next_rows(
                vectors, available, labelled, matrix[labelled], count, uncertainty
            )
        elif target in classes:
            is_positive = matrix[labelled, classes.index(target)]
            rows = rank_class_candidates(vectors, available, labelled, is_positive)
        else:
            raise VidriftError(f"Label one example of {quote_text(target)} first.")
        spans: list[ItemSpan] = []
        for index, start, end in map(self._fit_span_to_prediction, rows[:count]):
            if not any(s.item_index == index and s.start < end and start < s.end for s in spans):
                spans.append(ItemSpan(index, start, end))
        return list(map(Suggestion, spans))

    def find_label_errors(self, count: int) -> list[Suggestion]:
        samples = self._predictor.get_labelled_samples(self._store.labels)
        if samples is None or len(np.unique(samples.targets.matrix, axis=0)) < 2:
            return []
        probabilities = samples.embeddings.predict_held_out(samples.rows, samples.targets)
        decisions = samples.targets.type.make_identity_calibration().make_decisions(probabilities)
        suggestions = []
        for row in rank_label_errors(probabilities, samples.targets):
            span, values = samples.spans[row], probabilities[row]
            held_out = [
                PredictedSpan(span.start, span.end, samples.classes[column], float(values[column]))
                for column in np.flatnonzero(decisions[row])
            ]
            suggestions.append(Suggestion(span, held_out))
        return self.filter_mistakes(suggestions, count)

    def filter_mistakes(self, suggestions: Iterable[Suggestion], count: int) -> list[Suggestion]:
        """Keep the unconfirmed suggestions whose held-out prediction differs from the label.

        Each is cut to the label at its midpoint, so that a decision leaves its neighbours intact.
        """
        unresolved = []
        for span, held_out in suggestions:
            rows = self._find_rows(span)
            names = {row.label for row in rows}
            if not rows or names == {item.label for item in held_out or ()}:
                continue
            start = max(span.start, *(row.start for row in rows))
            end = min(span.end, *(row.end for row in rows))
            span = ItemSpan(span.item_index, start, end)
            if not self._is_confirmed(span, names):
                unresolved.append(Suggestion(span, held_out))
            if len(unresolved) == count:
                break
        return unresolved

    def filter_matches(self, spans: Sequence[ItemSpan], count: int) -> list[Suggestion]:
        """Keep the search results that are mostly unreviewed, and not reserved."""
        is_reserved = self._candidates.is_reserved
        available = (
            span
            for span in spans
            if span not in self._skipped_spans
            and not is_reserved[self._candidates.find_rows(*span)].all()
            and 2 * self._get_unreviewed_seconds(span) > span.end - span.start
        )
        return list(map(Suggestion, islice(available, count)))

    def _find_rows(self, span: ItemSpan) -> list[Interval]:
        """Return the labels at the midpoint of `span`."""
        intervals = self._store.labels[self._candidates.items[span.item_index].key]
        midpoint = (span.start + span.end) / 2
        return [r for r in intervals if r.start <= midpoint < r.end and r.label != UNWATCHED]

    def _is_confirmed(self, span: ItemSpan, names: set[str]) -> bool:
        item_key = self._candidates.items[span.item_index].key
        midpoint = (span.start + span.end) / 2
        return any(
            key == item_key and start <= midpoint < end and set(labels) == names
            for key, start, end, labels in self._confirmed
        )

    def _find_gaps(self, span: ItemSpan) -> list[tuple[float, float]]:
        intervals = self._store.labels[self._candidates.items[span.item_index].key]
        return find_unreviewed_spans(intervals, (span.start, span.end))

    def _get_unreviewed_seconds(self, span: ItemSpan) -> float:
        return sum(end - start for start, end in self._find_gaps(span))

    def _fit_span_to_prediction(self, row: int) -> ItemSpan:
        """Return the predicted interval at a window's midpoint, so that one label describes it.

        It stays within unreviewed time, and extends into nearby windows unless they are reserved.
        """
        candidates = self._candidates
        window, midpoint = candidates.get_span(range(row, row + 1)), candidates.midpoints[row]
        predicted = [
            span
            for span in self._predictor.get_predictions(window.item_index)
            if span.start <= midpoint < span.end
        ]
        first, stop = row, row + 1
        if predicted and predicted[0].label != BACKGROUND:
            low, high = candidates.offsets[window.item_index : window.item_index + 2].tolist()
            while first > max(low, row - MAX_EXTENSION) and not candidates.is_reserved[first - 1]:
                first -= 1
            while stop < min(high, row + 1 + MAX_EXTENSION) and not candidates.is_reserved[stop]:
                stop += 1
        span = candidates.get_span(range(first, stop))
        min_seconds = MIN_SPAN_FRACTION * (window.end - window.start)
        for start, end in [*self._find_gaps(span), *(item[:2] for item in predicted)]:
            if start <= midpoint < end:
                span = ItemSpan(span.item_index, max(start, span.start), min(end, span.end))
        return span if span.end - span.start >= min_seconds else window
