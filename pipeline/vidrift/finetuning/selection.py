"""Selects the clips that a backbone is fine-tuned on, and records them for its weights file."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from vidrift.backbones.weights import read_metadata
from vidrift.cache.hashing import FileHashCache
from vidrift.cache.provenance import TrainingRecord
from vidrift.datasets import Clip, Manifest
from vidrift.errors import VidriftError
from vidrift.extraction import extract
from vidrift.extraction.planning import compute_fingerprints
from vidrift.extraction.reencoded_copies import merge_thumbnails
from vidrift.model_selection.dataset import Dataset, select_labelled_clips
from vidrift.model_selection.splits import CrossValidationConfig, get_test_mask, make_plan
from vidrift.model_selection.target_types import get_target_type
from vidrift.recipe import Recipe
from vidrift.video import DecodePool

logger = logging.getLogger(__name__)

FOLD_COUNT = 4  # one fold is held out
NEAR_DUPLICATE_FRAME_COUNT = 4


def select_training_clips(
    manifest: Manifest,
    recipe: Recipe,
    weights: Path | None,
    seed: int,
    device: str,
    pool: DecodePool,
) -> tuple[list[Clip], list[Clip], dict[str, Any]]:
    """Return the training and held-out clips of the manifest's split or of one fold, and metadata.

    A recording with a test clip is held out entirely. A near duplicate of a test clip in a training
    group is in neither list. The metadata includes the training clips of the initial `weights`.
    """
    clips = select_labelled_clips(manifest)
    if len({label for clip in clips for label in clip.labels}) < (1 if manifest.multi_label else 2):
        raise VidriftError("Fine-tuning requires labelled clips of at least two classes.")
    fingerprints = compute_fingerprints((clip.path for clip in clips), FileHashCache())
    is_test = get_test_mask(clips)
    train, test = (~is_test).nonzero()[0], is_test.nonzero()[0]
    if not is_test.any():
        logger.info("Finding near duplicates in frozen features, to keep them in one fold.")
        length = recipe.sampling.length
        with TemporaryDirectory() as directory:
            cache = extract(
                manifest, directory, recipe.backbone, weights=weights, size=recipe.size,
                resize=recipe.resize, frames=max(NEAR_DUPLICATE_FRAME_COUNT // length, 1),
                segment_length=length, device=device, workers=pool.workers,
            )  # fmt: skip
            clips = [clip for clip in clips if clip.id in cache]
            videos, ids = [fingerprints[c.path] for c in clips], [clip.id for clip in clips]
            data = Dataset(
                clips, videos, get_target_type(manifest.multi_label), cache.sequences(ids)
            )
            plan = make_plan(data, CrossValidationConfig("folds", FOLD_COUNT, seed=seed))
        train, test = plan.splits[0]
    held_out = frozenset(fingerprints[clips[row].path] for row in test)
    held_out_clips = [clip for clip in clips if fingerprints[clip.path] in held_out]
    clips = [clips[row] for row in train if fingerprints[clips[row].path] not in held_out]
    if len({clip.labels for clip in clips}) < 2:
        raise VidriftError(
            "Fine-tuning holds out entire recordings for testing, and too few remain for "
            "training. Add recordings, or train a head on a frozen backbone."
        )
    metadata = read_metadata(weights)
    record = TrainingRecord(
        frozenset(fingerprints[clip.path] for clip in clips),
        frozenset(clip.group for clip in clips if clip.group is not None),
        frozenset() if is_test.any() else held_out,  # only a fold's are known to be unrelated
    )
    record = TrainingRecord.merge([record, TrainingRecord.from_json(metadata.get("fitted_on", {}))])
    thumbnails = merge_thumbnails(pool, (clip.path for clip in clips), metadata)
    return clips, held_out_clips, {"fitted_on": record.to_json(), "thumbnails": thumbnails}
