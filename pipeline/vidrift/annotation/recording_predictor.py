"""Refits the default per-step head on recordings, and predicts them block by block."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from vidrift.annotation.candidates import WINDOWS_PER_AUDIT, Candidates, ItemSpan, iter_reviewed
from vidrift.annotation.intervals import TIME_DECIMALS, has_overlap
from vidrift.annotation.items import Item
from vidrift.annotation.predictor import (
    AuditScore,
    LabelledSamples,
    PredictedSpan,
    Predictor,
    describe_missing_labels,
)
from vidrift.annotation.step_descriptors import DescriptorHead, describe_recording, fit_step_encoder
from vidrift.annotation.store import Labels
from vidrift.cache import Cache
from vidrift.cache.sequences import as_sequences
from vidrift.cache.track import merge_spans
from vidrift.datasets import BACKGROUND
from vidrift.model_selection.metrics import Metrics
from vidrift.model_selection.relations import factorize
from vidrift.model_selection.splits import AUDIT
from vidrift.model_selection.targets import Targets
from vidrift.retrieval.active_learning import compute_uncertainty
from vidrift.retrieval.embeddings import ClipEmbeddings
from vidrift.segmentation.heads import RecordingView, StepHead, StepPrediction
from vidrift.segmentation.steps import get_step_edges
from vidrift.segmentation.timeline import find_runs

BLOCK_STEPS = 4096
DECODING_MARGIN_STEPS = 100  # on each side of a block, so that events continue across blocks
AUDIT_GAP_SECONDS = 5.0  # steps this near to an audited span are its near duplicates
MAX_SAMPLE_SECONDS, MAX_SAMPLE_COUNT = 10.0, 1500


class Block(NamedTuple):
    item_index: int
    start: int
    stop: int


class BlockPrediction(NamedTuple):
    revision: int
    spans: list[PredictedSpan]
    confidence: np.ndarray  # of each step


class RecordingPredictor(Predictor):
    def __init__(self, cache: Cache, items: Sequence[Item]) -> None:
        self._items, self._revision, self._channels = items, 0, cache.step_shape[0]
        self._recordings = [RecordingView(cache.sequences([item.clip.id]), 0) for item in items]
        self._video_codes = factorize([cache.fingerprints[item.clip.path] for item in items])
        # Step i of an item lasts from edges[i] to edges[i + 1].
        self._edges = [np.r_[0, get_step_edges(cache, item.clip)[1:-1], item.end] for item in items]
        self._blocks = [
            [
                Block(index, start, min(start + BLOCK_STEPS, len(view)))
                for start in range(0, len(view), BLOCK_STEPS)
            ]
            for index, view in enumerate(self._recordings)
        ]
        self._predictions: dict[Block, BlockPrediction] = {}
        self._descriptors: list[np.ndarray] = []
        self.candidates = Candidates.from_recordings(items, sum(map(len, self._recordings)))

    def compute_embeddings(self) -> Iterator[None]:
        encoder = fit_step_encoder(self._recordings)
        for recording in self._recordings:
            self._descriptors.append(describe_recording(encoder, recording))
            yield
        rows = range(len(self.candidates.spans))
        self.embeddings = self._embed_spans(
            [self.candidates.get_span(rows[r : r + 1]) for r in rows]
        )

    def update(self, labels: Labels) -> Iterator[None]:
        reviewed = list(iter_reviewed(self._items, labels))
        multi_label = has_overlap(interval for _, interval in reviewed)
        classes = sorted({interval.label for _, interval in reviewed})
        matrices = [np.zeros((len(view), len(classes)), bool) for view in self._recordings]
        audited = defaultdict(list)
        # Long intervals go first, so that an event shorter than a step keeps that step.
        for index, interval in sorted(reviewed, key=lambda pair: pair[1].start - pair[1].end):
            steps = self._find_steps(ItemSpan(index, interval.start, interval.end))
            matrices[index][steps] &= multi_label
            matrices[index][steps, classes.index(interval.label)] = True
            if interval.source == AUDIT:
                audited[index].append((interval.start, interval.end))
        audits = [ItemSpan(i, *span) for i, spans in audited.items() for span in merge_spans(spans)]
        head = self._fit_head(matrices, classes, multi_label, audits)
        if head is None:
            requirement = "an interval of two classes, or of one class and background,"
            self.status = describe_missing_labels(requirement, bool(audits))
            self._predictions, self.score, self.uncertainty, self.progress = {}, None, None, 0.0
            yield
            return
        if self.uncertainty is None:
            self.uncertainty = np.zeros(len(self.candidates.spans))
        self.status, self.progress = "", 0.0
        pending = {block for blocks in self._blocks for block in blocks}
        block_count = len(pending)
        while pending:
            pending.remove(block := min(pending, key=self._get_priority))
            self._predict_block(head, block)
            self.progress = 1 - len(pending) / block_count
            if len(pending) == block_count - 1:
                self.score = self._score_audits(head, matrices, classes, audits)
            yield

    def get_predictions(self, item_index: int) -> list[PredictedSpan]:
        spans: list[PredictedSpan] = []
        last_indices: dict[str, int] = {}
        for prediction in filter(None, map(self._predictions.get, self._blocks[item_index])):
            for span in prediction.spans:
                index = last_indices.get(span.label)
                if index is not None and spans[index].end == span.start:  # at a block boundary
                    spans[index] = spans[index]._replace(end=span.end)
                else:
                    last_indices[span.label] = len(spans)
                    spans.append(span)
        return spans

    def get_confidence(self, item_index: int) -> np.ndarray:
        edges = self._edges[item_index]
        values = np.zeros(len(edges) - 1, np.float32)
        for block in self._blocks[item_index]:
            if prediction := self._predictions.get(block):
                values[block.start : block.stop] = prediction.confidence
        times = (np.arange(len(values)) + 0.5) * (edges[-1] / len(values))
        return values[edges.searchsorted(times) - 1]

    def get_revision(self, item_index: int) -> int:
        predictions = filter(None, map(self._predictions.get, self._blocks[item_index]))
        return max((prediction.revision for prediction in predictions), default=0)

    def get_labelled_samples(self, labels: Labels) -> LabelledSamples | None:
        samples = []
        for group, (index, row) in enumerate(iter_reviewed(self._items, labels)):
            count = int((row.end - row.start) // MAX_SAMPLE_SECONDS) + 1
            edges = np.linspace(row.start, row.end, count + 1).round(TIME_DECIMALS).tolist()
            if row.source != AUDIT:
                samples += [(ItemSpan(index, *span), row.label, group) for span in pairwise(edges)]
        if self.embeddings is None or len(samples) < 2:
            return None
        order = np.random.default_rng(0).permutation(len(samples))[:MAX_SAMPLE_COUNT]
        spans, names, groups = map(list, zip(*(samples[index] for index in order), strict=True))
        classes = sorted(set(names))
        matrix = (np.array(names)[:, None] == classes).astype(np.float32)
        targets = Targets(matrix, factorize(groups), False)
        return LabelledSamples(
            spans, self._embed_spans(spans), np.arange(len(spans)), classes, targets
        )

    def _find_steps(self, span: ItemSpan) -> slice:
        """Return the steps that start in `span`, or else the one that contains its start."""
        starts = self._edges[span.item_index][:-1]
        low, high = starts.searchsorted([span.start, span.end]).tolist()
        return slice(low, high) if low < high else slice(low - 1, low)

    def _embed_spans(self, spans: Sequence[ItemSpan]) -> ClipEmbeddings:
        clips = [self._descriptors[span.item_index][self._find_steps(span)] for span in spans]
        return ClipEmbeddings.compute(as_sequences(clips), use_subspace=False)

    def _fit_head(
        self,
        matrices: list[np.ndarray],
        classes: list[str],
        multi_label: bool,
        audits: list[ItemSpan],
    ) -> StepHead | None:
        """Fit on the reviewed steps that are not near an audited span of the same video."""
        masks = [matrix.any(1) for matrix in matrices]
        for index, start, end in audits:
            for copy in np.flatnonzero(self._video_codes == self._video_codes[index]).tolist():
                span = ItemSpan(copy, start - AUDIT_GAP_SECONDS, end + AUDIT_GAP_SECONDS)
                masks[copy][self._find_steps(span)] = False
        is_trained = np.any([m[mask].any(0) for m, mask in zip(matrices, masks, strict=True)], 0)
        if is_trained.sum() < 2:
            return None
        if multi_label:
            is_trained &= np.array(classes) != BACKGROUND
        indices = [index for index, mask in enumerate(masks) if mask.any()]
        targets = [matrices[index][:, is_trained] for index in indices]
        return DescriptorHead(self._channels).fit(
            [self._descriptors[index] for index in indices],
            targets if multi_label else [matrix.argmax(1) for matrix in targets],
            [masks[index] for index in indices],
            classes=[name for name, is_used in zip(classes, is_trained, strict=True) if is_used],
            is_complete=False,
        )

    def _get_priority(self, block: Block) -> tuple[bool, bool, int]:
        """The block at the playhead goes first, then those on display, then the most outdated."""
        start, end = self._edges[block.item_index][[block.start, block.stop]].tolist()
        focus, previous = self.focus, self._predictions.get(block)
        is_open = block.item_index == focus.item_index
        has_playhead = is_open and start <= self.playhead < end
        is_visible = is_open and start < focus.end and focus.start < end
        return not has_playhead, not is_visible, previous.revision if previous else 0

    def _predict_steps(self, head: StepHead, index: int, steps: slice) -> StepPrediction:
        view, first = self._descriptors[index], max(steps.start - DECODING_MARGIN_STEPS, 0)
        prediction = head.predict(view, first, min(steps.stop + DECODING_MARGIN_STEPS, len(view)))
        core = slice(steps.start - first, steps.stop - first)
        return prediction._replace(
            probabilities=prediction.probabilities[core], labels=prediction.labels[core]
        )

    def _predict_block(self, head: StepHead, block: Block) -> None:
        prediction = self._predict_steps(head, block.item_index, slice(block.start, block.stop))
        edges = self._edges[block.item_index][block.start : block.stop + 1]
        probabilities, is_selected = prediction.probabilities, prediction.labels
        if head.multi_label_:
            confidence = np.where(is_selected, probabilities, 1 - probabilities).min(1)
            is_background = ~is_selected.any(1)
            prediction = StepPrediction(
                np.column_stack([probabilities, confidence]),
                np.column_stack([is_selected, is_background]),
                [*prediction.classes, BACKGROUND],
            )
        else:
            confidence = (probabilities * is_selected).sum(1)
        times = edges.tolist()
        spans = [
            PredictedSpan(times[start], times[stop], name, float(values[start:stop].mean()))
            for name, values, mask in zip(
                prediction.classes, prediction.probabilities.T, prediction.labels.T, strict=True
            )
            for start, stop in find_runs(mask)
        ]
        rows = self.candidates.find_rows(block.item_index, edges[0], edges[-1])
        steps = (edges.searchsorted(self.candidates.midpoints[rows]) - 1).clip(0, len(edges) - 2)
        assert self.uncertainty is not None
        self.uncertainty[rows] = compute_uncertainty(probabilities[steps], head.multi_label_)
        self._revision += 1
        self._predictions[block] = BlockPrediction(self._revision, sorted(spans), confidence)

    def _score_audits(
        self, head: StepHead, matrices: list[np.ndarray], classes: list[str], audits: list[ItemSpan]
    ) -> AuditScore | None:
        if not audits:
            return None
        steps = list(map(self._find_steps, audits))
        y_true = np.vstack([matrices[a.item_index][s] for a, s in zip(audits, steps, strict=True)])
        predictions = [
            self._predict_steps(head, a.item_index, s) for a, s in zip(audits, steps, strict=True)
        ]
        columns = [classes.index(name) for name in head.classes_]
        y_score, y_pred = np.zeros((2, *y_true.shape), np.float32)
        y_score[:, columns] = np.vstack([prediction.probabilities for prediction in predictions])
        y_pred[:, columns] = np.vstack([prediction.labels for prediction in predictions])
        groups = np.repeat(np.arange(len(steps)), [item.stop - item.start for item in steps])
        if head.multi_label_:
            y_true &= np.array(classes) != BACKGROUND
        metrics = Metrics(
            y_true.astype(np.float32),
            y_score if head.multi_label_ else y_pred,
            groups,
            head.multi_label_,
        )
        # Adjacent audit spans have been merged.
        row_counts = [rows.stop - rows.start for rows in starmap(self.candidates.find_rows, audits)]
        span_count = sum(-(-count // WINDOWS_PER_AUDIT) for count in row_counts)
        return AuditScore.compute(metrics, y_pred, span_count)
