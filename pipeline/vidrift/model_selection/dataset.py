"""The labelled clips of one evaluation, with their provenance."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from vidrift.cache import Sequences
from vidrift.cache.provenance import Excerpt, Provenance
from vidrift.datasets import UNWATCHED, Clip, Manifest
from vidrift.model_selection.near_duplicates import (
    NearDuplicateIndex,
    NearDuplicates,
    compute_signatures,
    find_copies,
    find_near_duplicates,
)
from vidrift.model_selection.relations import average_by_group, factorize, sum_by_group
from vidrift.model_selection.target_types import TargetType


@dataclass
class Dataset:
    clips: list[Clip]
    fingerprints: list[str]  # of each clip's file
    target_type: TargetType
    features: Sequences
    provenance: Provenance = field(default_factory=Provenance)
    label_format: str = "table"
    given_classes: list[str] | None = None  # by default, those of the clips

    def take(self, rows: np.ndarray) -> "Dataset":
        clips, fingerprints = [self.clips[i] for i in rows], [self.fingerprints[i] for i in rows]
        return replace(self, clips=clips, fingerprints=fingerprints, features=self.features[rows])

    @cached_property
    def classes(self) -> list[str]:
        return self.given_classes or self.target_type.list_classes(self.clips)

    @cached_property
    def matrix(self) -> np.ndarray:
        return self.target_type.encode_clips(self.clips, self.classes)

    @cached_property
    def strata(self) -> np.ndarray:
        """The (clips, strata) 0/1 matrix that splits balance: classes, or ranges of values."""
        return self.target_type.compute_strata(self.matrix)

    @cached_property
    def stratum_names(self) -> list[str]:
        return self.target_type.name_strata(self.matrix, self.classes)

    @cached_property
    def is_scored(self) -> np.ndarray:
        """A mask of the clips that may be tested. Charades' rule excludes unlabelled videos."""
        return self.strata.any(1) | (self.label_format != "charades")

    @cached_property
    def excerpts(self) -> list[Excerpt]:
        """Each clip's span of its original video, also if its features were exported."""
        return [
            self.provenance.get_excerpt(fingerprint, clip.interval)
            for clip, fingerprint in zip(self.clips, self.fingerprints, strict=True)
        ]

    @cached_property
    def video_fingerprints(self) -> list[str]:
        return [excerpt.fingerprint for excerpt in self.excerpts]

    @cached_property
    def spans(self) -> np.ndarray:
        """(clips, 2) seconds. A clip that runs to the end of its video ends at infinity."""
        return np.array([(excerpt.start, excerpt.end) for excerpt in self.excerpts])

    @cached_property
    def mean_features(self) -> np.ndarray:
        # These import torch, which the timelines of an exported model must not need.
        from vidrift.nn.batching import summarize
        from vidrift.nn.summaries import Pooling

        return summarize(Pooling(self.features.step_shape[0], "mean"), self.features, "cpu")

    @cached_property
    def _video_ids(self) -> np.ndarray:
        return factorize(self.video_fingerprints)

    @cached_property
    def signatures(self) -> np.ndarray:
        return compute_signatures(
            self.mean_features, self.strata, self._video_ids, self.spans[:, 0]
        )

    @cached_property
    def recordings(self) -> np.ndarray:
        """A code for each clip's video, shared by identical and by re-encoded copies."""
        return find_copies(self.signatures)[self._video_ids]

    @cached_property
    def recording_features(self) -> np.ndarray:
        if self.recordings.max() + 1 == len(self.clips):
            return self.mean_features  # the codes are 0, 1, 2, ...
        return average_by_group(self.mean_features, self.recordings)

    @cached_property
    def near_duplicates(self) -> NearDuplicates:
        """Clusters of `recordings`."""
        counts = sum_by_group(self.strata, self.recordings)
        is_mixed = ((counts > 0) & (counts < np.bincount(self.recordings)[:, None])).any(1)
        return find_near_duplicates(self.recording_features, counts > 0, is_mixed, self.signatures)

    def find_in(self, index: NearDuplicateIndex) -> np.ndarray:
        """Return a mask of the clips whose recording is a near duplicate of an indexed one."""
        is_near = index.find_near_duplicates(self.recording_features)[self.recordings]
        return is_near | index.find_copies(self.signatures)[self._video_ids]


def select_labelled_clips(manifest: Manifest) -> list[Clip]:
    """Return the clips with known labels. In multi-label data, an empty set is a known label."""
    return [
        clip
        for clip in manifest.clips
        if (clip.labels or manifest.multi_label) and UNWATCHED not in clip.labels
    ]
