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
from vidrift.backbones.hub import get_first_line
from vidrift.backbones.optimization import fusion, int8, onnx_runtime
from vidrift.backbones.optimization.onnx_runtime import OnnxBackbone, hash_weights
from vidrift.errors import VidriftError
from vidrift.hardware import get_inference_dtype, has_cpu_instructions, has_onednn
from vidrift.recipe import INT8_LEVELS

logger = logging.getLogger(__name__)

CPU = torch.device("cpu")
PRECISION_NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
DTYPES = {name: dtype for dtype, name in PRECISION_NAMES.items()}
MEMORY_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
MIN_FLOAT_COSINE, MIN_INT8_COSINE = 0.9997, 0.99
MIN_DYNAMIC_INT8_COSINE = 0.95  # on synthetic images, which are harder for transformers than video
MIN_ONNX_WEIGHTS = 2 * 10**6  # below it, an export costs more time than it saves
MAX_ONNX_WEIGHTS = 4 * 10**8  # a serialized graph is limited to 2 GB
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
        try:
            return self._select_float_model(device, precision)
        except torch.OutOfMemoryError as error:
            raise VidriftError(
                f"{device} has too little free memory to load {self.recipe.backbone}. Stop other "
                "programs on it, or use a smaller `size` or `segment_length`, or `device='cpu'`."
            ) from error

    def _select_float_model(self, device: torch.device, precision: str) -> Backbone:
        dtype = get_inference_dtype(device) if precision == "auto" else DTYPES[precision]
        name = f"{self.recipe.backbone} in {PRECISION_NAMES[dtype]}"
        can_trace = getattr(self.backbone.trunk, "is_traceable", True)
        for trace in (True, False) if can_trace else (False,):
            try:
                model = self._build_variant(device, dtype, trace)
                cosine = self._compute_cosine(model)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # tracing and private operators raise many types
                logger.warning(
                    f"An optimization of {name} failed, so it runs more slowly. "
                    f"{type(error).__name__}: {get_first_line(error)}"
                )
                continue
            if cosine >= MIN_FLOAT_COSINE or (not trace and precision != "auto"):
                return model
            logger.info(f"A variant of {name} is not used: its cosine to fp32 is {cosine:.4f}.")
        if dtype != torch.float32:
            return self._select_float_model(device, "fp32")
        return copy.deepcopy(self.backbone).to(device)

    def _build_variant(self, device: torch.device, dtype: torch.dtype, trace: bool) -> Backbone:
        if not trace:
            return self._wrap_trunk(copy.deepcopy(self.backbone.trunk), device, dtype)
        is_native = dtype in (torch.float32, get_inference_dtype(device))
        fuse = device.type == "cpu" and has_onednn() and is_native
        graph = self._build_graph(fuse)
        if fuse and dtype == torch.bfloat16:
            fusion.pack_linear_layers(graph)
        return self._wrap_trunk(graph, device, dtype)

    def _should_use_onnx(self, precision: str) -> bool:
        """ONNX Runtime runs fp32, and transformers in int8.

        oneDNN is faster for 3D convolutional networks in fp32, and for ReLU networks in int8.
        """
        modules = list(self.backbone.modules())
        weight_count = sum(weight.numel() for weight in self.backbone.parameters())
        if weight_count >= MAX_ONNX_WEIGHTS:
            return False
        if not self.recipe.int8:
            is_3d = any(isinstance(m, nn.BatchNorm3d) for m in modules)
            return allows_onnx(precision) and weight_count > MIN_ONNX_WEIGHTS and not is_3d
        linear_count = sum(m.weight.numel() for m in modules if isinstance(m, nn.Linear))
        is_relu_network = any(isinstance(m, nn.ReLU) for m in modules) and not any(
            isinstance(m, nn.LayerNorm | nn.Hardswish | nn.SiLU | nn.GELU) for m in modules
        )
        return not is_relu_network and linear_count > weight_count / 2

    def build_onnx_model(self, precision: str, thread_count: int = 1) -> OnnxBackbone | None:
        """Return the backbone in ONNX Runtime, or None if torch is to run it."""
        if not self._should_use_onnx(precision):
            return None
        recipe = self.recipe
        digest = hash_weights(self.backbone)
        if stored := onnx_runtime.read_graph(recipe, digest):
            return OnnxBackbone(stored, thread_count)
        logger.info(f"Optimizing {recipe.backbone} for the CPU. This is done once.")
        try:
            graph = onnx_runtime.export_backbone(self.backbone)
            model = OnnxBackbone(graph, thread_count)
            cosine = self._compute_cosine(model)
        except Exception as error:  # the exporter and the runtime raise many types
            cause = f"its export failed with {type(error).__name__}: {get_first_line(error)}"
        else:
            if cosine >= (MIN_DYNAMIC_INT8_COSINE if recipe.int8 else MIN_FLOAT_COSINE):
                onnx_runtime.store_graph(graph, recipe, digest)
                return model
            cause = f"the cosine similarity to fp32 is only {cosine:.4f}"
        if recipe.int8:
            raise self._make_int8_error(cause)
        logger.warning(
            f"{recipe.backbone} runs in torch, which is slower than ONNX Runtime: {cause}"
        )
        return None

    def calibrate_int8(self) -> ActivationRanges:
        model = self._wrap_trunk(graph := self._build_int8_graph())
        images = make_calibration_images(CALIBRATION_IMAGE_COUNT, self.recipe.size, seed=0)
        try:
            return int8.calibrate_ranges(model, graph, torch.from_numpy(images).split(4))
        except RuntimeError as error:  # such as `Tensor.view` of a channels-last tensor
            raise self._make_int8_error(f"its fused graph fails ({error})") from error

    def build_int8_model(self, ranges: ActivationRanges) -> Backbone:
        unrecorded_levels = 127 if has_cpu_instructions("avx512_vnni") else INT8_LEVELS
        levels = self.recipe.int8_levels or unrecorded_levels
        model = self._wrap_trunk(int8.quantize_graph(self._build_int8_graph(), ranges, levels))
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
            fusion.fuse_convolutions(graph)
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
