"""A model made from class names alone, which `load_model` accepts as "zero-shot:NAME,NAME"."""

import logging
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from vidrift.backbones.text_encoder import embed_texts, has_text_encoder
from vidrift.cache import Cache, as_sequences
from vidrift.cache.provenance import TrainingRecord
from vidrift.datasets import Clip, Manifest
from vidrift.errors import VidriftError
from vidrift.extraction import make_recipe
from vidrift.files import PathLike
from vidrift.heads.zero_shot import ZeroShotHead
from vidrift.inference.sources import list_caches
from vidrift.model_selection.target_types import CLASSES, CLASSIFICATION
from vidrift.runs.run import Run, SavedModel

logger = logging.getLogger(__name__)

NAME = "zero-shot"
DEFAULT_BACKBONE, DEFAULT_STEP_SHAPE = "xclip", (1024,)
WINDOW_SECONDS = 4.0  # the default of timelines and streams


def is_zero_shot_reference(run: Any) -> bool:
    return isinstance(run, str | os.PathLike) and os.fspath(run).startswith(f"{NAME}:")


class ZeroShotRun(Run):
    """A run without training clips or scores, which exists only in this process.

    It uses the recipe of the latest cache under `cache` that has a text encoder, or else X-CLIP's.
    """

    def __init__(self, reference: str, cache: PathLike) -> None:
        classes = [name.strip() for name in reference.partition(":")[2].split(",")]
        if len(set(classes)) < max(len(classes), 2) or not all(classes):
            raise VidriftError(
                f'"{reference}" needs two or more distinct class names, such as {NAME}:walk,run.'
            )
        directories = (item for item in list_caches(cache) if has_text_encoder(item.read_recipe()))
        if opened := next(filter(len, map(Cache, directories)), None):
            recipe, step_shape = opened.recipe, opened.step_shape
        else:
            recipe, step_shape = make_recipe(backbone=DEFAULT_BACKBONE), DEFAULT_STEP_SHAPE
        logger.info(f"Comparing the class names with the features of {recipe}.")
        head = ZeroShotHead().clone_with_embeddings(embed_texts(recipe, classes))
        placeholders = as_sequences([np.zeros((1, *step_shape), np.float32)] * len(classes))
        self._directory = TemporaryDirectory(prefix="vidrift-")  # deleted with this object
        directory = Path(self._directory.name)
        head.fit(placeholders, np.arange(len(classes))).save(file := directory / "head.safetensors")
        assets = opened.directory.backbone if opened else directory
        calibration, caches = CLASSES.make_identity_calibration(), [opened.path] if opened else []
        sampling = recipe.sampling
        step_count = sampling.amount * (WINDOW_SECONDS if sampling.mode == "fps" else 1)
        self.path, self.task, self.options, self._results = Path(reference), CLASSIFICATION, {}, []
        self._models = {NAME: SavedModel(file, calibration, [recipe], [assets], caches, None)}
        self.description = {
            "classes": classes,
            "best": NAME,
            "results": [],
            "typical_clip": {"seconds": WINDOW_SECONDS, "steps": max(round(step_count), 1)},
        }
        # The clips only convey the crop boxes, which new videos then inherit.
        crops = {clip.crop for clip in opened.manifest.clips} if opened else {None}
        clips = [Clip(str(crop), "", tuple(classes), crop=crop) for crop in crops]
        self._clips = (Manifest(NAME, clips), TrainingRecord())
