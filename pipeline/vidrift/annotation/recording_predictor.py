"""Refits the default per-step head on recordings, and predicts them block by block."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vidrift.annotation.candidates import Candidates, ItemSpan, iter_reviewed
from vidrift.annotation.intervals import (
    AUDIT,
    TIME_DECIMALS,
    Labels,
    clip_intervals,
    find_uncovered_spans,
    normalize_intervals,
)
from vidrift.annotation.label_table import LabelTable
from vidrift.annotation.predictor import (
    LabelledSamples,
    PredictedSpan,
    Predictor,
    describe_missing_labels,
)
from vidrift.cache import Cache
from vidrift.datasets import Manifest
from vidrift.inference import load_model
from vidrift.model_selection.relations import factorize
from vidrift.model_selection.target_types import CLASSES
from vidrift.model_selection.targets import Targets
from vidrift.retrieval.active_learning import compute_uncertainty
from vidrift.retrieval.embeddings import ClipEmbeddings
from vidrift.runs import Run
from vidrift.segmentation.heads import RecordingView, ReservoirStepHead, StepPrediction
from vidrift.segmentation.recordings import collect_cached_recordings
from vidrift.segmentation.steps import StepLabels, get_step_edges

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
    head_name = "reservoir"

    def __init__(self, cache: Cache, table: LabelTable) -> None:
        items = list(table.items.values())
        self._cache = cache
        self._table = table
        self._items = items
        self._revision = 0
        self._recordings = [RecordingView(cache.sequences([item.clip.id]), 0) for item in items]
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
        self.candidates = Candidates.from_recordings(items, sum(map(len, self._recordings)))

    def compute_embeddings(self) -> Iterator[None]:
        rows = range(len(self.candidates.spans))
        spans = [self.candidates.get_span(range(row, row + 1)) for row in rows]
        self.embeddings = self._embed_spans(spans)
        yield

    def select_training_labels(self, labels: Labels) -> Labels:
        fingerprints = self._cache.fingerprints
        excluded = defaultdict(list)  # by video, which several items may show
        for index, row in iter_reviewed(self._items, labels):
            if row.source == AUDIT:
                span = row.start - AUDIT_GAP_SECONDS, row.end + AUDIT_GAP_SECONDS
                excluded[fingerprints[self._items[index].clip.path]].append(span)
        selected = {}
        for item in self._items:
            rows = labels[item.key]
            if spans := excluded[fingerprints[item.clip.path]]:
                kept = clip_intervals(rows, find_uncovered_spans((item.start, item.end), spans))
                rows = normalize_intervals(kept, self._table.make_interval(item.key, rows))
            selected[item.key] = rows
        return selected

    def predict_with_run(self, run: Run) -> list[list[PredictedSpan]]:
        head = load_model(run).head
        return [
            [PredictedSpan(*interval) for interval in head.predict(view).to_intervals(edges)]
            for view, edges in zip(self._recordings, self._edges, strict=True)
        ]

    def update(self, labels: Labels) -> Iterator[None]:
        head = self._fit_head(self.select_training_labels(labels))
        if head is None:
            requirement = "an interval of two classes, or of one class and background,"
            self.status = describe_missing_labels(requirement, labels)
            self._predictions = {}
            self.uncertainty = None
            self.progress = 0.0
            yield
            return
        if self.uncertainty is None:
            self.uncertainty = np.zeros(len(self.candidates.spans))
        self.status, self.progress = "", 0.0
        pending = {block for blocks in self._blocks for block in blocks}
        block_count = len(pending)
        while pending:
            block = min(pending, key=self._get_priority)
            pending.remove(block)
            self._predict_block(head, block)
            self.progress = 1 - len(pending) / block_count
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
        targets = Targets(matrix, factorize(groups), CLASSES)
        return LabelledSamples(
            spans, self._embed_spans(spans), np.arange(len(spans)), classes, targets
        )

    def _embed_spans(self, spans: Sequence[ItemSpan]) -> ClipEmbeddings:
        clips = [
            self._items[index].clip._replace(id=str(row), start=start, end=end)
            for row, (index, start, end) in enumerate(spans)
        ]
        sequences = self._cache.with_manifest(Manifest("spans", clips)).sequences()
        return ClipEmbeddings.compute(sequences, use_subspace=False)

    def _fit_head(self, labels: Labels) -> ReservoirStepHead | None:
        """Fit on the step labels that `train` derives from the same label file."""
        if len({row.label for _, row in iter_reviewed(self._items, labels)}) < 2:
            return None
        cache = self._cache.with_manifest(self._table.make_manifest(labels))
        recordings, _ = collect_cached_recordings([cache], partial=False)
        edges = [get_step_edges(cache, recording.full_clip) for recording in recordings]
        steps = StepLabels(recordings, edges, cache.manifest)
        clips = [recording.clip for recording in steps.recordings]
        sequences = self._cache.with_manifest(Manifest("labelled", clips)).sequences()
        matrices = [recording.labels for recording in steps.recordings]
        return ReservoirStepHead().fit(
            [RecordingView(sequences, index) for index in range(len(clips))],
            matrices if steps.manifest.multi_label else [matrix.argmax(1) for matrix in matrices],
            [recording.is_watched for recording in steps.recordings],
            classes=steps.classes,
        )

    def _get_priority(self, block: Block) -> tuple[bool, bool, int]:
        """The block at the playhead goes first, then those on display, then the most outdated."""
        start, end = self._edges[block.item_index][[block.start, block.stop]].tolist()
        focus, previous = self.focus, self._predictions.get(block)
        is_open = block.item_index == focus.item_index
        has_playhead = is_open and start <= self.playhead < end
        is_visible = is_open and start < focus.end and focus.start < end
        return not has_playhead, not is_visible, previous.revision if previous else 0

    def _predict_block(self, head: ReservoirStepHead, block: Block) -> None:
        view = self._recordings[block.item_index]
        first = max(block.start - DECODING_MARGIN_STEPS, 0)
        padded = head.predict(view, first, min(block.stop + DECODING_MARGIN_STEPS, len(view)))
        core = slice(block.start - first, block.stop - first)
        probabilities = padded.probabilities[core]
        is_selected = padded.labels[core]
        edges = self._edges[block.item_index][block.start : block.stop + 1]
        intervals = StepPrediction(probabilities, is_selected, padded.classes).to_intervals(edges)
        multi_label = not head.target_type_.is_exclusive
        if multi_label:
            confidence = np.where(is_selected, probabilities, 1 - probabilities).min(1)
        else:
            confidence = (probabilities * is_selected).sum(1)
        rows = self.candidates.find_rows(block.item_index, edges[0], edges[-1])
        steps = (edges.searchsorted(self.candidates.midpoints[rows]) - 1).clip(0, len(edges) - 2)
        assert self.uncertainty is not None
        self.uncertainty[rows] = compute_uncertainty(probabilities[steps], multi_label)
        self._revision += 1
        spans = [PredictedSpan(*interval) for interval in intervals]
        self._predictions[block] = BlockPrediction(self._revision, spans, confidence)
