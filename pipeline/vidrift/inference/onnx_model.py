"""The parts of a `Model` that a model file provides. Nothing here imports torch."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import joblib
import numpy as np

from vidrift.backbones.assets import BackboneAssets
from vidrift.backbones.optimization.onnx_session import create_session
from vidrift.cache import as_sequences
from vidrift.errors import VidriftError
from vidrift.extraction import CachePopulator
from vidrift.files import PathLike
from vidrift.inference.features import FeatureProvider
from vidrift.inference.model_file import ModelFile
from vidrift.inference.onnx_runner import OnnxRunner
from vidrift.inference.predictor import ModelParts
from vidrift.inference.training_summary import TrainingSummary
from vidrift.model_selection.novelty import NoveltyDetector
from vidrift.model_selection.target_types import TARGET_TYPES, Calibration
from vidrift.recipe import WEIGHTS_FILE_PREFIX, Recipe
from vidrift.runs.run import SavedModel
from vidrift.runs.serialization import NOVELTY_KEYS

if TYPE_CHECKING:
    from vidrift.segmentation.sections import StepArray

MAX_BATCH_VALUES = 2**22
NOVELTY_PREFIX, DECODER_PREFIX = "novelty/", "decoder/"


class OnnxHead:
    """Has the prediction methods of a fitted `Head` or, if `is_per_step`, of a `StepHead`."""

    def __init__(self, file: ModelFile, calibration: Calibration) -> None:
        self.is_per_step: bool = file.description["per_step"]
        self.step_shape_ = tuple(file.description["step_shape"])
        self._calibration = calibration
        self._decoder_arrays = _select_arrays(file, DECODER_PREFIX)
        self._session = create_session(file.head_graph, joblib.cpu_count())

    def compute_logits(self, features: Any) -> np.ndarray:
        """Return (clips, classes) logits. Consecutive clips of one length form a batch."""
        logits = []
        for shape, clips in groupby(as_sequences(features), np.shape):
            batches = batched(clips, max(MAX_BATCH_VALUES // math.prod(shape), 1))
            logits += [self._run_graph(np.stack(batch)) for batch in batches]
        return np.concatenate(logits)

    def predict(self, recording: "StepArray") -> tuple[np.ndarray, np.ndarray]:
        """Return the (steps, classes) probabilities, and the mask of the decoded labels."""
        probabilities = self._calibration.compute_outputs(self._run_graph(recording[:][None])[0])
        if not self._decoder_arrays:
            return probabilities, self._calibration.make_decisions(probabilities)
        from vidrift.segmentation.stored_decoders import load_decoder

        probabilities = probabilities.astype(np.float32)
        return probabilities, load_decoder(self._decoder_arrays).decode_recording(probabilities)

    def _run_graph(self, clips: np.ndarray) -> np.ndarray:
        if clips.shape[2:] != self.step_shape_:
            raise VidriftError(f"The steps have shape {clips.shape[2:]}, not {self.step_shape_}.")
        inputs = {
            "features": clips.astype(np.float32, copy=False),
            "valid_length": np.full(len(clips), clips.shape[1], np.int64),
        }
        return self._session.run(["logits"], inputs)[0]


@dataclass(kw_only=True)
class OnnxPopulator(CachePopulator):
    file_runner: OnnxRunner

    @cached_property
    def runner(self) -> Any:
        return self.file_runner


def build_file_parts(
    path: Path,
    file: ModelFile,
    runner: OnnxRunner | None,
    head: str | None,
    device: str,
    cache: PathLike,
    keep_features: bool,
    precision: str,
) -> ModelParts:
    """Implement `load_model` for a model file."""
    description = file.description
    recipe = Recipe.from_json(description["recipe"])
    can_keep_features = not (recipe.int8 or recipe.weights.startswith(WEIGHTS_FILE_PREFIX))
    for name, value, is_supported, reason in [
        ("head", head, head in (None, description["head"]), f'has only "{description["head"]}"'),
        ("device", device, device in ("auto", "cpu"), "runs on the CPU"),
        ("precision", precision, precision in ("auto", "fp32"), "runs in fp32"),
        (
            "keep_features",
            keep_features,
            can_keep_features or not keep_features,
            "cannot write the cache of an int8 or a custom backbone",
        ),
    ]:
        if not is_supported:
            raise VidriftError(
                f"`{name}={value!r}` does not apply to {path}, which {reason}. Omit it, or pass "
                "the run."
            )
    training = TrainingSummary.from_json(description["training"])
    target_type = TARGET_TYPES[description["target"]]
    class_count = len(training.classes)
    calibration = Calibration.from_json(description["calibration"], target_type, class_count)
    saved = SavedModel(path, calibration, [recipe], [path], [], None)
    provider = FeatureProvider(saved, cache, keep_features)
    if runner is not None:
        provider.extractors = [OnnxPopulator(recipe, BackboneAssets(path), file_runner=runner)]
    novelty = None
    if arrays := _select_arrays(file, NOVELTY_PREFIX):
        novelty = NoveltyDetector(*(arrays[key].astype(np.float32) for key in NOVELTY_KEYS))
    onnx_head = OnnxHead(file, calibration)
    return ModelParts(path, description["head"], onnx_head, provider, training, novelty)


def _select_arrays(file: ModelFile, prefix: str) -> dict[str, np.ndarray]:
    return {k.removeprefix(prefix): a for k, a in file.arrays.items() if k.startswith(prefix)}
