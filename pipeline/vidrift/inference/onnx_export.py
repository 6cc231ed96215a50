"""Exports a model as an ONNX graph from a batch of clips to calibrated probabilities."""

import json
import logging
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vidrift.backbones import load_backbone
from vidrift.backbones.backbone import Backbone
from vidrift.errors import VidriftError, check_number
from vidrift.extraction.feature_extractor import FeatureExtractor
from vidrift.files import write_atomically
from vidrift.inference.predictor import Predictor
from vidrift.nn.padding import make_length_mask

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
    """One step's ([frames,] size, size, 3) uint8 pixels -> its features, of shape step_shape."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, pixels: Tensor) -> Tensor:
        steps = pixels.float().reshape(1, -1, *pixels.shape[-3:])
        return FeatureExtractor(self.backbone)(steps)[0]


class CalibratedHead(nn.Module):
    """(batch, steps, *step_shape) padded with any value, and (batch,) -> (batch, classes).

    A step head's output is (batch, steps, classes), and zero at padding.
    """

    def __init__(self, model: Predictor) -> None:
        super().__init__()
        self.head = model.head.module()
        self.target_type = model.calibration.target_type
        self.slope = nn.Buffer(torch.tensor(model.calibration.slope).float())
        self.offset = nn.Buffer(torch.tensor(model.calibration.offset).float())

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        mask = make_length_mask(lengths, steps.shape[1])
        steps = torch.where(mask.reshape(*steps.shape[:2], *[1] * (steps.ndim - 2)), steps, 0)
        outputs = self.target_type.activate_tensor(
            self.head(steps, lengths) * self.slope + self.offset
        )
        return outputs * mask[..., None] if outputs.ndim == 3 else outputs


def export_model(
    model: Predictor, path: Path, with_backbone: bool, steps: int | None
) -> dict[str, Any]:
    """Implement `Model.export_onnx`."""
    if path.suffix.lower() != ".onnx":
        raise VidriftError(f"{path}: the name of the output file must end in .onnx.")
    from vidrift.inference.onnx_graph import build_graph

    if steps is not None:
        check_number("`steps`", steps, 1, MAX_STEPS, integer=True)
    sampling, crops = model.recipes[0].sampling, list(model.training_crops)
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
    input_name, step_shape = "features", model.head.step_shape_
    if with_backbone:
        step_network = SingleStepNetwork(backbone := _load_float_backbone(model))
        frame_axis = (sampling.length,) if backbone.takes_segments or sampling.length > 1 else ()
        input_name, step_shape = "frames", (*frame_axis, *backbone.input_shape[-3:])
        metadata["framing"] = {key: getattr(backbone.framing, key) for key in FRAMING_KEYS}
    tensors = nn.ModuleList(filter(None, [head, step_network])).state_dict().values()
    if (byte_count := sum(tensor.nbytes for tensor in tensors)) > MAX_BYTES:
        raise VidriftError(
            f"The model has {byte_count / 1e9:.1f} GB of weights, but an ONNX file is limited to "
            f"{MAX_BYTES / 1e9:g} GB. Export a smaller head, or omit `with_backbone`."
        )
    shape: list[int | str] = ["batch", "steps" if steps is None else int(steps), *step_shape]
    graph = build_graph(head, model.head.step_shape_, step_network, shape)
    for key, value in metadata.items():
        graph.metadata_props.add(key=key, value=json.dumps(value))
    write_atomically(path, graph.SerializeToString())
    inputs = {input_name: shape, "length": ["batch"]}
    outputs = {"probabilities": [*shape[: 1 + model.head.is_per_step], len(model.classes)]}
    return {"onnx": str(path), "inputs": inputs, "outputs": outputs, **metadata}


def _load_float_backbone(model: Predictor) -> Backbone:
    if len(model.recipes) > 1:
        raise VidriftError("This run joins several backbones. Omit `with_backbone`.")
    if model.recipes[0].sampling.segment_steps > 1:
        raise VidriftError(
            f"{model.recipes[0].backbone} encodes several steps at once, which the graph cannot. "
            "Omit `with_backbone`, or train on an image backbone such as dinov2-small."
        )
    if model.recipes[0].has_focus:
        raise VidriftError(
            "The graph cannot locate the subject. Omit `with_backbone`, or extract with "
            "`focus='none'`."
        )
    if (recipe := model.recipes[0]).int8:
        logger.warning("The exported backbone is float32, but the head was trained on int8.")
    return load_backbone(recipe, model.provider.extractors[0].assets.weights_file)
