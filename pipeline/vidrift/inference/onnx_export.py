"""Exports a model as an ONNX graph from a batch of clips to calibrated probabilities.

With its backbone, the file is self-contained: see `model_file`.
"""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vidrift.backbones import load_backbone
from vidrift.backbones.backbone import Backbone
from vidrift.backbones.optimization.onnx_runtime import hash_weights, read_graph
from vidrift.errors import VidriftError, check_number
from vidrift.extraction.feature_extractor import FeatureExtractor
from vidrift.files import write_atomically
from vidrift.inference.model_file import encode_model_file
from vidrift.inference.onnx_model import DECODER_PREFIX, NOVELTY_PREFIX
from vidrift.inference.predictor import Predictor
from vidrift.nn.padding import make_length_mask
from vidrift.pose.skeleton import is_pose_recipe
from vidrift.recipe import IMPORTED
from vidrift.segmentation.heads import StepHead
from vidrift.video.subject import GEOMETRY_VALUE_COUNT

logger = logging.getLogger(__name__)

MAX_STEPS = 10**9
MAX_BYTES = 2 * 10**9  # of one protobuf message
# Stored keys, which users pass to `Framing`. Renaming a field fails here, instead of changing one.
FRAMING_KEYS = (
    "size",
    "resize",
    "crop_share",
    "interpolation",
    "crop_mode",
    "border_color",
    "preprocessing",
)


class SingleStepNetwork(nn.Module):
    """One step's ([frames,] size, size, 3) uint8 pixels -> its features, of shape step_shape.

    If steps share the segment, the output is (segment_steps, *step_shape).
    """

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, pixels: Tensor) -> Tensor:
        steps = pixels.float().reshape(1, -1, *pixels.shape[-3:])
        return FeatureExtractor(self.backbone)(steps)[0]


class CalibratedHead(nn.Module):
    """(batch, steps, *step_shape) padded with any value, and (batch,) -> (batch, classes).

    The outputs are the probabilities and the uncalibrated logits. Those of a step head are
    (batch, steps, classes), and its probabilities are zero at padding.
    """

    def __init__(self, model: Predictor) -> None:
        super().__init__()
        self.head = model.head.module()
        self.target_type = model.calibration.target_type
        self.slope = nn.Buffer(torch.tensor(model.calibration.slope).float())
        self.offset = nn.Buffer(torch.tensor(model.calibration.offset).float())

    def forward(self, steps: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        mask = make_length_mask(lengths, steps.shape[1])
        steps = torch.where(mask.reshape(*steps.shape[:2], *[1] * (steps.ndim - 2)), steps, 0)
        logits = self.head(steps, lengths)
        outputs = self.target_type.activate_tensor(logits * self.slope + self.offset)
        return outputs * mask[..., None] if outputs.ndim == 3 else outputs, logits


def export_model(
    model: Predictor, path: Path, with_backbone: bool, steps: int | None
) -> dict[str, Any]:
    """Implement `Model.export_onnx`."""
    if path.suffix.lower() != ".onnx":
        raise VidriftError(f"{path}: the name of the output file must end in .onnx.")
    from vidrift.inference.onnx_graph import build_graph

    if steps is not None:
        check_number("`steps`", steps, 1, MAX_STEPS, integer=True)
    sampling, crops = model.recipes[0].sampling, list(model.training.crops)
    metadata: dict[str, Any] = {
        "classes": model.classes,
        "multi_label": model.multi_label,
        "thresholds": model.calibration.thresholds,
        # Keyword arguments of `vidrift.read_frames`.
        "sampling": {
            sampling.mode: sampling.amount,
            "segment_length": sampling.length,
            "segment_stride": sampling.stride,
            **model.recipes[0].reading.to_json(),
        },
        "crop": crops[0] if len(crops) == 1 else None,
        "recipes": [recipe.to_json() for recipe in model.recipes],
    }
    head = CalibratedHead(model)
    step_network = None
    stored_graph = None
    axes: list[int | str] = ["batch", "steps" if steps is None else int(steps)]
    inputs: dict[str, Any] = {"features": [*axes, *model.head.step_shape_]}
    if with_backbone and len(model.recipes) > 1:
        raise VidriftError("This run joins several backbones. Omit `with_backbone`.")
    if with_backbone and not is_pose_recipe(model.recipes[0]):
        backbone = _load_float_backbone(model)
        step_network = SingleStepNetwork(backbone)
        if backbone.takes_segments and not backbone.recipe.int8:  # extraction may have exported it
            stored_graph = read_graph(backbone.recipe, hash_weights(backbone))
        inputs = _describe_frame_inputs(backbone, axes)
        keys = (*FRAMING_KEYS, "focus") if backbone.recipe.has_focus else FRAMING_KEYS
        metadata["framing"] = {key: getattr(backbone.framing, key) for key in keys}
    inputs["length"] = ["batch"]
    tensors = nn.ModuleList(filter(None, [head, step_network])).state_dict().values()
    if (byte_count := sum(tensor.nbytes for tensor in tensors)) > MAX_BYTES:
        raise VidriftError(
            f"The model has {byte_count / 1e9:.1f} GB of weights, but an ONNX file is limited to "
            f"{MAX_BYTES / 1e9:g} GB. Export a smaller head, or omit `with_backbone`."
        )
    network = stored_graph or step_network
    graph, interface = build_graph(head, model.head.step_shape_, network, inputs)
    for key, value in metadata.items():
        graph.metadata_props.add(key=key, value=json.dumps(value))
    data = graph.SerializeToString()
    if with_backbone:
        description = _describe_model(model, metadata.get("framing"))
        data = encode_model_file(data, interface, description, _collect_arrays(model))
    write_atomically(path, data)
    outputs = {"probabilities": [*axes[: 1 + model.head.is_per_step], len(model.classes)]}
    return {"onnx": str(path), "inputs": inputs, "outputs": outputs, **metadata}


def _describe_frame_inputs(backbone: Backbone, axes: list[int | str]) -> dict[str, Any]:
    """Return the shapes of the inputs that replace `features`. `axes` are the batch and steps."""
    sampling = backbone.recipe.sampling
    frame_axis = (sampling.length,) if backbone.takes_segments or sampling.length > 1 else ()
    pixel_shape = (*frame_axis, *backbone.input_shape[-3:])
    inputs = {"frames": [*axes, *pixel_shape]}
    if sampling.segment_steps > 1:
        inputs = {"frames": ["batch", "segments", *pixel_shape], "step_indices": axes}
    if backbone.recipe.has_focus:
        inputs["geometry"] = [*axes, GEOMETRY_VALUE_COUNT]
    return inputs


def _describe_model(model: Predictor, framing: dict[str, Any] | None) -> dict[str, Any]:
    """Return the description that `onnx_model.load_file_parts` reads."""
    return {
        "head": model.name,
        "per_step": model.head.is_per_step,
        "step_shape": list(map(int, model.head.step_shape_)),
        "target": model.calibration.target_type.name,
        "calibration": model.calibration.to_json(),
        "recipe": model.recipes[0].to_json(),
        "framing": framing,
        "training": model.training.to_json(),
    }


def _collect_arrays(model: Predictor) -> dict[str, np.ndarray]:
    arrays = {}
    if novelty := model.novelty:  # a run stores the moments as float16 too
        arrays[f"{NOVELTY_PREFIX}means"] = novelty.means.astype(np.float16)
        arrays[f"{NOVELTY_PREFIX}deviations"] = novelty.deviations.astype(np.float16)
        arrays[f"{NOVELTY_PREFIX}weights"] = novelty.weights
    if hasattr(model.head, "get_decoder"):
        decoder_arrays = model.head.get_decoder().to_arrays()
        arrays |= {DECODER_PREFIX + key: array for key, array in decoder_arrays.items()}
    elif model.head.is_per_step and type(model.head)._predict_spans is not StepHead._predict_spans:
        raise VidriftError(
            f"{model.name} decodes its steps with its own code, which a model file cannot contain. "
            "Omit `with_backbone`, or use a built-in head."
        )
    return arrays


def _load_float_backbone(model: Predictor) -> Backbone:
    if model.recipes[0].backbone == IMPORTED:
        raise VidriftError("This run was trained on imported features. Omit `with_backbone`.")
    if (recipe := model.recipes[0]).int8:
        logger.warning("The exported backbone is float32, but the head was trained on int8.")
    return load_backbone(recipe, model.provider.extractors[0].assets.weights_file)
