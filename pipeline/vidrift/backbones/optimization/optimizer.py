"""Builds the fastest variant of a backbone that reproduces its float32 features."""

import copy
import logging

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F

from vidrift.backbones.assets import ActivationRanges
from vidrift.backbones.backbone import Backbone
from vidrift.backbones.calibration_images import make_calibration_images
from vidrift.backbones.optimization import fusion, int8, onnx_runtime
from vidrift.backbones.optimization.onnx_runtime import OnnxBackbone, hash_weights
from vidrift.errors import VidriftError
from vidrift.hardware import get_inference_dtype, has_onednn
from vidrift.recipe import WEIGHTS_FILE_PREFIX

logger = logging.getLogger(__name__)

CPU = torch.device("cpu")
PRECISION_NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
DTYPES = {name: dtype for dtype, name in PRECISION_NAMES.items()}
MEMORY_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
MIN_FLOAT_COSINE, MIN_INT8_COSINE = 0.9997, 0.99
MIN_DYNAMIC_INT8_COSINE = 0.95  # on synthetic images, which are harder for transformers than video
MIN_ONNX_WEIGHTS, MAX_ONNX_RELU_WEIGHTS, MAX_ONNX_WEIGHTS = 2 * 10**6, 10**8, 4 * 10**8
CALIBRATION_IMAGE_COUNT = 32


def allows_onnx(precision: str) -> bool:
    """ONNX Runtime has no bf16 or fp16 on the CPU."""
    return precision == "fp32" or (
        precision == "auto" and get_inference_dtype(CPU) == torch.float32
    )


class BackboneOptimizer:
    """Builds variants of `backbone`, and compares each with it on a synthetic probe batch."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone, self.recipe = backbone.requires_grad_(False), backbone.recipe
        probe = make_calibration_images(2, self.recipe.size, seed=1)
        if backbone.takes_segments:  # one segment, in which an image moves horizontally
            shifts = range(0, 2 * self.recipe.sampling.length, 2)
            probe = np.stack([np.roll(probe[0], shift, axis=1) for shift in shifts])[None]
        self.probe = torch.from_numpy(probe)
        self.expected: Tensor = backbone(self.probe)

    def build_float_model(self, device: torch.device, precision: str) -> Backbone:
        """With `precision="auto"`, use the fastest dtype unless it changes the features."""
        native_dtype = get_inference_dtype(device)
        dtype = native_dtype if precision == "auto" else DTYPES[precision]
        fuse = device.type == "cpu" and has_onednn() and dtype in (torch.float32, native_dtype)
        for trace in (True, False):
            try:
                trunk = self._build_graph(fuse) if trace else copy.deepcopy(self.backbone.trunk)
                model = self._wrap_trunk(trunk, device, dtype)
                is_accurate = self._compute_cosine(model) >= MIN_FLOAT_COSINE
                if is_accurate or (not trace and precision != "auto"):
                    return model
            except Exception as error:  # tracing and private operators raise many types
                logger.debug(f"An optimization of {self.recipe.backbone} failed: {error!r}")
        if dtype != torch.float32:
            return self.build_float_model(device, "fp32")
        return copy.deepcopy(self.backbone).to(device)

    def build_onnx_model(self, precision: str, thread_count: int = 1) -> OnnxBackbone | None:
        """Return the backbone in ONNX Runtime, or None if torch is to run it.

        torch runs bf16, and ReLU networks in int8. In fp32 it runs those ReLU networks that take
        segments, are large or have other weights than the published ones: it fuses them without an
        export, and is as fast.
        """
        modules, recipe = list(self.backbone.modules()), self.recipe
        weight_count = sum(weight.numel() for weight in self.backbone.parameters())
        linear_count = sum(m.weight.numel() for m in modules if isinstance(m, nn.Linear))
        is_relu_network = any(isinstance(m, nn.ReLU) for m in modules) and not any(
            isinstance(m, nn.LayerNorm | nn.Hardswish | nn.SiLU | nn.GELU) for m in modules
        )
        if recipe.int8:
            is_supported = not is_relu_network and linear_count > weight_count / 2
        elif is_relu_network:
            is_published = not recipe.weights.startswith(WEIGHTS_FILE_PREFIX)
            is_supported = is_published and not self.backbone.takes_segments
            is_supported &= MIN_ONNX_WEIGHTS < weight_count < MAX_ONNX_RELU_WEIGHTS
        else:
            is_supported = weight_count > MIN_ONNX_WEIGHTS
        if not (
            is_supported
            and weight_count < MAX_ONNX_WEIGHTS
            and (recipe.int8 or allows_onnx(precision))
        ):
            return None
        if graph := onnx_runtime.read_graph(recipe, digest := hash_weights(self.backbone)):
            return OnnxBackbone(graph, thread_count)
        logger.info(f"Optimizing {recipe.backbone} for the CPU. This is done once.")
        try:
            model = OnnxBackbone(graph := onnx_runtime.export_backbone(self.backbone), thread_count)
            cosine = self._compute_cosine(model)
        except Exception as error:  # the exporter and the runtime raise many types
            logger.debug(f"The ONNX export failed: {error!r}")
            cosine = 0.0
        if cosine >= (MIN_DYNAMIC_INT8_COSINE if recipe.int8 else MIN_FLOAT_COSINE):
            onnx_runtime.store_graph(graph or b"", recipe, digest)
            return model
        if recipe.int8:
            raise self._make_int8_error(f"the cosine similarity to fp32 is only {cosine:.3f}")
        logger.info(f"ONNX Runtime cannot run {recipe.backbone}; using torch.")
        return None

    def calibrate_int8(self) -> ActivationRanges:
        model = self._wrap_trunk(graph := self._build_int8_graph())
        images = make_calibration_images(CALIBRATION_IMAGE_COUNT, self.recipe.size, seed=0)
        try:
            return int8.calibrate_ranges(model, graph, torch.from_numpy(images).split(4))
        except RuntimeError as error:  # such as `Tensor.view` of a channels-last tensor
            raise self._make_int8_error(f"its fused graph fails ({error})") from error

    def build_int8_model(self, ranges: ActivationRanges) -> Backbone:
        model = self._wrap_trunk(int8.quantize_graph(self._build_int8_graph(), ranges))
        if not (cosine := self._compute_cosine(model)) >= MIN_INT8_COSINE:
            raise self._make_int8_error(f"the cosine similarity to fp32 is only {cosine:.3f}")
        return model

    def _build_int8_graph(self) -> fx.GraphModule:
        if self.backbone.takes_segments:
            raise self._make_int8_error("it is not an image backbone")
        try:
            graph = self._build_graph(fuse=True)
        except Exception as error:  # tracing raises many types
            raise self._make_int8_error("its graph cannot be traced") from error
        convolutions = fusion.find_nodes(graph, fusion.FusedConv).values()
        if {conv.activation_name for conv in convolutions} - {"none"} != {"relu"}:
            raise self._make_int8_error(
                "it is neither a ReLU network like ResNet nor a transformer"
            )
        return graph

    def _make_int8_error(self, cause: str) -> VidriftError:
        return VidriftError(
            f"`precision='int8'` does not support {self.recipe.backbone}: {cause}. "
            "Omit `precision`."
        )

    def _build_graph(self, fuse: bool) -> fx.GraphModule:
        graph = fusion.fold_batch_norms(copy.deepcopy(self.backbone.trunk))
        if fuse:
            fusion.pack_linear_layers(fusion.fuse_convolutions(graph))
        return graph.requires_grad_(False)

    def _wrap_trunk(
        self, trunk: nn.Module, device: torch.device = CPU, dtype: torch.dtype = torch.float32
    ) -> Backbone:
        # Normalization layers stay in fp32, and so does a transformer's residual stream.
        for module in trunk.modules():
            if isinstance(module, nn.Linear | nn.Conv2d | nn.Conv3d):
                module.to(dtype)
        for weight in trunk.parameters():
            if weight.ndim in MEMORY_FORMATS:
                weight.data = weight.data.contiguous(memory_format=MEMORY_FORMATS[weight.ndim])
        model = Backbone(trunk, self.recipe, self.backbone.takes_segments)
        model.trunk_dtype = dtype
        return model.to(device).eval()

    @torch.no_grad()
    def _compute_cosine(self, model: Backbone | OnnxBackbone) -> float:
        device = model.mean.device if isinstance(model, Backbone) else CPU
        features = model(self.probe.to(device)).cpu()
        return float(F.cosine_similarity(features.flatten(1), self.expected.flatten(1)).mean())
