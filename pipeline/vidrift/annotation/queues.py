"""The queues of spans to review: active learning, search, probable errors and the audit."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from vidrift.annotation.candidates import ItemSpan, iter_reviewed
from vidrift.annotation.intervals import find_unreviewed_spans
from vidrift.annotation.predictor import PredictedSpan, Predictor
from vidrift.annotation.store import LabelStore
from vidrift.datasets import BACKGROUND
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
        self.skipped_audits: set[ItemSpan] = set()
        self.pending_audit: ItemSpan | None = None

    def skip(self, span: ItemSpan) -> None:
        if span == self.pending_audit:
            self.skipped_audits.add(span)
            self.pending_audit = None
        else:
            self._skipped_spans.add(span)
            self._is_skipped[self._candidates.find_rows(*span)] = True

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
        suggestions = []
        for row in rank_label_errors(probabilities, samples.targets):
            span, values = samples.spans[row], probabilities[row]
            is_selected = values > 0.5 if samples.targets.multi_label else values == values.max()
            held_out = [
                PredictedSpan(span.start, span.end, samples.classes[column], float(values[column]))
                for column in np.flatnonzero(is_selected)
            ]
            suggestions.append(Suggestion(span, held_out))
        return self.filter_mistakes(suggestions, count)

    def filter_mistakes(self, suggestions: Iterable[Suggestion], count: int) -> list[Suggestion]:
        """Keep the suggestions whose held-out prediction still differs from the current label."""

        def is_unresolved(suggestion: Suggestion) -> bool:
            (index, start, end), predicted = suggestion.span, suggestion.held_out or []
            intervals = self._store.labels[self._candidates.items[index].key]
            names = {row.label for row in intervals if row.start <= (start + end) / 2 < row.end}
            is_skipped = suggestion.span in self._skipped_spans
            return not is_skipped and names != {span.label for span in predicted}

        return list(islice(filter(is_unresolved, suggestions), count))

    def filter_matches(self, spans: Sequence[ItemSpan], count: int) -> list[Suggestion]:
        """Keep the search results that are mostly unreviewed."""
        available = (
            span
            for span in spans
            if span not in self._skipped_spans
            and 2 * self._get_unreviewed_seconds(span) > span.end - span.start
        )
        return list(map(Suggestion, islice(available, count)))

    def draw_audit(self) -> list[Suggestion]:
        """Return the pending random draw, or else the next one that is entirely unreviewed."""
        if self.pending_audit is None:
            for span in map(self._candidates.get_span, self._candidates.audit_order):
                is_unreviewed = self._find_gaps(span) == [span[1:]]
                if is_unreviewed and span not in self.skipped_audits:
                    self.pending_audit = span
                    break
        return [Suggestion(self.pending_audit)] if self.pending_audit else []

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
