"""Refits a ridge classifier on the clips' embeddings, and scores it on the audited ones."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress

import numpy as np

from vidrift.annotation.candidates import Candidates, iter_reviewed
from vidrift.annotation.items import Item
from vidrift.annotation.predictor import (
    AuditScore,
    LabelledSamples,
    PredictedSpan,
    Predictor,
    describe_missing_labels,
)
from vidrift.annotation.store import Labels
from vidrift.cache import Cache
from vidrift.cache.sequences import as_sequences
from vidrift.datasets import BACKGROUND, Clip
from vidrift.model_selection.dataset import Dataset
from vidrift.model_selection.grouping import group_clips
from vidrift.model_selection.metrics import Metrics
from vidrift.model_selection.splits import AUDIT
from vidrift.model_selection.targets import Targets
from vidrift.nn.batching import summarize
from vidrift.nn.summaries import Pooling
from vidrift.retrieval.active_learning import compute_uncertainty
from vidrift.retrieval.embeddings import ClipEmbeddings


class ClipPredictor(Predictor):
    def __init__(self, cache: Cache, items: Sequence[Item]) -> None:
        self._cache, self._items, self._revision = cache, items, 0
        self.candidates = Candidates.from_clips(items)
        # The classes, and the (clips, classes) probabilities and decisions.
        self._output: tuple[list[str], np.ndarray, np.ndarray] | None = None

    def compute_embeddings(self) -> Iterator[None]:
        self.embeddings = ClipEmbeddings.compute(self._cache.sequences())
        yield

    def update(self, labels: Labels) -> Iterator[None]:
        assert self.embeddings is not None
        output, score, uncertainty, has_audit = None, None, None, False
        if labelled := self._encode_labels(labels):
            rows, dataset, targets = labelled
            assert targets.relations is not None
            test = np.flatnonzero([clip.source == AUDIT for clip in dataset.clips])
            train, has_audit = targets.relations.select_training_clips(test), bool(len(test))
            if len(np.unique(targets.matrix[train], axis=0)) > 1:
                probabilities = self.embeddings.predict(rows[train], targets.take(train))
                probabilities[:, ~targets.matrix[train].any(0)] = 0
                is_best = np.eye(len(dataset.classes), dtype=bool)[probabilities.argmax(1)]
                decisions = probabilities > 0.5 if targets.multi_label else is_best
                output = dataset.classes, probabilities, decisions
                uncertainty = compute_uncertainty(probabilities, targets.multi_label)
                metrics = Metrics(
                    targets.matrix[test],
                    probabilities[rows[test]],
                    targets.groups[test],
                    targets.multi_label,
                )
                score = AuditScore.compute(metrics, decisions[rows[test]], len(test))
        self._output, self.score, self.uncertainty = output, score, uncertainty
        self.status = "" if output else describe_missing_labels("clips of two classes", has_audit)
        self.progress = 1.0 if output else 0.0
        self._revision += 1
        yield

    def get_predictions(self, item_index: int) -> list[PredictedSpan]:
        if (output := self._output) is None:
            return []
        item, (classes, probabilities, decisions) = self._items[item_index], output
        pairs = zip(classes, probabilities[item_index].tolist(), strict=True)
        selected = list(compress(pairs, decisions[item_index]))
        selected = selected or [(BACKGROUND, 1 - float(probabilities[item_index].max()))]
        return [PredictedSpan(item.start, item.end, *pair) for pair in selected]

    def get_revision(self, item_index: int) -> int:
        return self._revision

    def get_labelled_samples(self, labels: Labels) -> LabelledSamples | None:
        if self.embeddings is None or not (labelled := self._encode_labels(labels)):
            return None
        rows, dataset, targets = labelled
        indices = np.flatnonzero([clip.source != AUDIT for clip in dataset.clips])
        spans = [self.candidates.get_span(range(row, row + 1)) for row in rows[indices]]
        return LabelledSamples(
            spans, self.embeddings, rows[indices], dataset.classes, targets.take(indices)
        )

    @cached_property
    def _mean_features(self) -> np.ndarray:
        return summarize(Pooling(self._cache.step_shape[0], "mean"), self._cache.sequences(), "cpu")

    def _encode_labels(self, labels: Labels) -> tuple[np.ndarray, Dataset, Targets] | None:
        """Return the labelled items' indices, and their targets with the relations of `train`."""
        clips: dict[int, Clip] = {}
        for index, interval in iter_reviewed(self._items, labels):
            clip = clips.get(index) or self._items[index].clip._replace(labels=())
            clips[index] = clip._replace(
                labels=(*clip.labels, interval.label),
                group=dict(interval.cells).get("group"),
                source=interval.source,
            )
        if len(clips) < 2:
            return None
        rows, multi_label = np.array(list(clips)), any(len(c.labels) > 1 for c in clips.values())
        fingerprints = [self._cache.fingerprints[clip.path] for clip in clips.values()]
        features = as_sequences(self._mean_features[rows, None])
        dataset = Dataset(list(clips.values()), fingerprints, multi_label, features)
        relations = group_clips(dataset).relations
        return rows, dataset, Targets(dataset.matrix, relations.components, multi_label, relations)
