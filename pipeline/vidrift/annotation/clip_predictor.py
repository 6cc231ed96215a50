"""Refits the `motion` head on the labelled clips."""

from collections.abc import Iterator
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from vidrift.annotation.candidates import Candidates
from vidrift.annotation.intervals import AUDIT, Labels
from vidrift.annotation.label_table import LabelTable
from vidrift.annotation.predictor import (
    LabelledSamples,
    PredictedSpan,
    Predictor,
    describe_missing_labels,
)
from vidrift.cache import Cache
from vidrift.cache.sequences import as_sequences
from vidrift.datasets import BACKGROUND, UNWATCHED
from vidrift.heads import make_head
from vidrift.inference import load_model
from vidrift.model_selection.dataset import Dataset
from vidrift.model_selection.grouping import group_clips
from vidrift.model_selection.target_types import get_target_type
from vidrift.model_selection.targets import Targets
from vidrift.nn.batching import summarize
from vidrift.nn.summaries import Pooling
from vidrift.retrieval.active_learning import compute_uncertainty
from vidrift.retrieval.embeddings import ClipEmbeddings
from vidrift.runs import Run


class LabelledClips(NamedTuple):
    rows: np.ndarray  # their item indices
    classes: list[str]
    targets: Targets  # with the relations that `train` finds
    is_audit: np.ndarray


class ClipPredictor(Predictor):
    head_name = "motion"

    def __init__(self, cache: Cache, table: LabelTable) -> None:
        self._cache = cache
        self._table = table
        self._items = list(table.items.values())
        self._revision = 0
        self._predictions: list[list[PredictedSpan]] = []
        self.candidates = Candidates.from_clips(self._items)

    def compute_embeddings(self) -> Iterator[None]:
        self.embeddings = ClipEmbeddings.compute(self._cache.sequences())
        yield

    def select_training_labels(self, labels: Labels) -> Labels:
        selected = {item.key: labels[item.key] for item in self._items}
        clips = self._encode_labels(labels)
        if clips is not None and clips.is_audit.any():
            assert clips.targets.relations is not None
            kept = clips.targets.relations.select_training_clips(np.flatnonzero(clips.is_audit))
            for index in np.delete(clips.rows, kept):
                key = self._items[index].key
                selected[key] = [self._table.make_interval(key, labels[key])]
        return selected

    def predict_with_run(self, run: Run) -> list[list[PredictedSpan]]:
        predictions = load_model(run).predict_all(self._cache)
        return [
            self._make_spans(index, prediction.scores, prediction.labels)
            for index, prediction in enumerate(predictions)
        ]

    def update(self, labels: Labels) -> Iterator[None]:
        clips = self._encode_labels(self.select_training_labels(labels))
        if clips is None or len(np.unique(clips.targets.matrix, axis=0)) < 2:
            self._predictions = []
            self.uncertainty = None
            self.status = describe_missing_labels("clips of two classes", labels)
            self.progress = 0.0
        else:
            self._predictions = self._predict_clips(clips)
            self.status = ""
            self.progress = 1.0
        self._revision += 1
        yield

    def get_predictions(self, item_index: int) -> list[PredictedSpan]:
        predictions = self._predictions
        return predictions[item_index] if predictions else []

    def get_revision(self, item_index: int) -> int:
        return self._revision

    def get_labelled_samples(self, labels: Labels) -> LabelledSamples | None:
        clips = self._encode_labels(labels)
        if self.embeddings is None or clips is None:
            return None
        indices = np.flatnonzero(~clips.is_audit)
        rows = clips.rows[indices]
        spans = [self.candidates.get_span(range(row, row + 1)) for row in rows]
        targets = clips.targets.take(indices)
        return LabelledSamples(spans, self.embeddings, rows, clips.classes, targets)

    def _predict_clips(self, clips: LabelledClips) -> list[list[PredictedSpan]]:
        sequences = self._cache.sequences()
        head = make_head(self.head_name).fit_targets(sequences[clips.rows], clips.targets)
        probabilities = head.predict_proba(sequences)
        target_type = clips.targets.type
        decisions = target_type.make_identity_calibration().make_decisions(probabilities)
        self.uncertainty = compute_uncertainty(probabilities, not target_type.is_exclusive)
        predictions = []
        for index, values in enumerate(probabilities):
            by_class = dict(zip(clips.classes, values.tolist(), strict=True))
            labels = list(compress(clips.classes, decisions[index]))
            predictions.append(self._make_spans(index, by_class, labels))
        return predictions

    def _make_spans(
        self, item_index: int, probabilities: dict[str, float], labels: list[str]
    ) -> list[PredictedSpan]:
        item = self._items[item_index]
        if not labels:
            confidence = 1 - max(probabilities.values())
            return [PredictedSpan(item.start, item.end, BACKGROUND, confidence)]
        return [PredictedSpan(item.start, item.end, name, probabilities[name]) for name in labels]

    @cached_property
    def _mean_features(self) -> np.ndarray:
        return summarize(Pooling(self._cache.step_shape[0], "mean"), self._cache.sequences(), "cpu")

    def _encode_labels(self, labels: Labels) -> LabelledClips | None:
        manifest = self._table.make_manifest(labels)
        rows = np.flatnonzero([UNWATCHED not in clip.labels for clip in manifest.clips])
        if len(rows) < 2:
            return None
        clips = [manifest.clips[row] for row in rows]
        if manifest.multi_label:
            clips = [c._replace(labels=()) if BACKGROUND in c.labels else c for c in clips]
        fingerprints = [self._cache.fingerprints[clip.path] for clip in clips]
        features = as_sequences(self._mean_features[rows, None])
        target_type = get_target_type(manifest.multi_label)
        dataset = Dataset(clips, fingerprints, target_type, features)
        relations = group_clips(dataset).relations
        targets = Targets(dataset.matrix, relations.components, target_type, relations)
        is_audit = np.array([clip.source == AUDIT for clip in clips])
        return LabelledClips(rows, dataset.classes, targets, is_audit)
