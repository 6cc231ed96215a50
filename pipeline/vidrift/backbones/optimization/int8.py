"""Static int8 convolutions in oneDNN, with one scale per activation and per weight channel.

Without oneDNN's operators the same quantization is simulated in float32, so that the features still
match those of an int8 cache.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F

from vidrift.backbones.assets import INT8_FILE, REMEDY, ActivationRanges
from vidrift.backbones.optimization import fusion
from vidrift.errors import VidriftError
from vidrift.hardware import has_onednn

HEADROOM = 1.25  # real frames cause larger activations than the calibration images
INT8_OPERATORS = (
    "onednn.qconv_prepack",
    "onednn.qconv_pointwise",
    "onednn.qconv2d_pointwise",
    "quantized.max_pool2d",
)


class QuantizationParams(NamedTuple):
    """value = (quantized - zero_point) * scale"""

    scale: float
    zero_point: int

    @classmethod
    def from_range(cls, low: float, high: float) -> "QuantizationParams":
        low, high = min(low, 0.0), max(high, 1e-6)
        scale = (high - low) / 255
        return cls(scale, round(-low / scale))


def quantize(values: Tensor, scale: float, zero_point: int) -> Tensor:
    return values.mul(1 / scale).add_(zero_point + 0.5).clamp_(0, 255).byte()


def dequantize(values: Tensor, scale: float, zero_point: int) -> Tensor:
    return values.float().sub_(zero_point).mul_(scale)


class Int8MaxPool(nn.Module):
    def __init__(self, pool: nn.MaxPool2d) -> None:
        super().__init__()
        sizes = (pool.kernel_size, pool.stride, pool.padding, pool.dilation)
        self.geometry: Any = (*([n, n] if isinstance(n, int) else n for n in sizes), pool.ceil_mode)

    def forward(self, values: Tensor) -> Tensor:
        if not has_onednn(*INT8_OPERATORS):
            return F.max_pool2d(values.float(), *self.geometry).byte()
        return torch.ops.quantized.max_pool2d(values, *self.geometry)


class Int8Conv(nn.Module):
    """A `FusedConv` from uint8 to uint8. `params` are those of its output, input and residual."""

    def __init__(
        self, fused: fusion.FusedConv, max_level: int, *params: QuantizationParams
    ) -> None:
        super().__init__()
        conv, self.activation = fused.conv, fused.activation_name
        self.scales = conv.weight.flatten(1).abs().amax(1).clamp_min(1e-12) / max_level
        self.zero_points = torch.zeros(len(self.scales), dtype=torch.long)
        self.weight = (conv.weight / self.scales[:, None, None, None]).round().char()
        self.bias, self.params = conv.bias, params
        self.geometry: Any = (conv.stride, conv.padding, conv.dilation, conv.groups)
        self._packed: dict[torch.Size, Tensor] = {}

    def forward(self, inputs: Tensor, residual: Tensor | None = None) -> Tensor:
        """All tensors are (batch, channels, h, w). `residual` is overwritten."""
        ops, (output_params, input_params, *_) = torch.ops.onednn, self.params
        if not has_onednn(*INT8_OPERATORS):
            weight = self.weight * self.scales[:, None, None, None]
            values = F.conv2d(dequantize(inputs, *input_params), weight, self.bias, *self.geometry)
            values += 0 if residual is None else dequantize(residual, *self.params[2])
            return quantize(values.relu() if self.activation == "relu" else values, *output_params)
        if inputs.shape not in self._packed:
            self._packed[inputs.shape] = ops.qconv_prepack(
                self.weight, self.scales, *input_params, *self.geometry, inputs.shape
            )
        operands = (
            inputs,
            *input_params,
            self._packed[inputs.shape],
            self.scales,
            self.zero_points,
        )
        options = (self.bias, *self.geometry, *output_params, None)
        if residual is None:
            return ops.qconv_pointwise(*operands, *options, self.activation, [], "")
        return ops.qconv2d_pointwise.binary(
            *operands, residual, *options, *self.params[2], "sum", 1.0, "relu", [], ""
        )


def calibrate_ranges(
    backbone: nn.Module, graph: Any, batches: Iterable[Tensor]
) -> ActivationRanges:
    """Return the ranges of the convolutions in `graph`, the trunk of `backbone`, on `batches`."""
    ranges: dict[nn.Module, list[float]] = {}

    def record_range(conv: nn.Module, inputs: Any, output: Tensor) -> None:
        current = [float(x) for t in (inputs[0], output) for x in (t.amin(), t.amax())]
        bounds = zip((min, max, min, max), current, ranges.get(conv, current), strict=True)
        ranges[conv] = [select(new, old) for select, new, old in bounds]

    for conv in fusion.find_nodes(graph, fusion.FusedConv).values():
        conv.register_forward_hook(record_range)
    for batch in batches:
        backbone(batch)
    return list(ranges.values())


def quantize_graph(
    graph: fx.GraphModule, ranges: ActivationRanges, max_level: int
) -> fx.GraphModule:
    """Rewrite `graph` so that values are uint8 between convolutions, and float32 elsewhere."""
    convolutions = fusion.find_nodes(graph, fusion.FusedConv)
    if len(ranges) != len(convolutions):
        raise VidriftError(
            f"{INT8_FILE} has {len(ranges)} ranges for {len(convolutions)} convolutions. {REMEDY}"
        )
    node_ranges = dict(zip(convolutions, ranges, strict=True))
    params: dict[fx.Node, QuantizationParams] = {}  # of the nodes whose value is uint8

    def insert_call(function: Any, value: fx.Node, conversion: tuple, user: fx.Node) -> fx.Node:
        with graph.graph.inserting_before(user):
            return graph.graph.call_function(function, (value, *conversion))

    for node in list(graph.graph.nodes):
        module, inputs = fusion.get_module(graph, node), node.all_input_nodes
        if node in node_ranges and (len(inputs) == 1 or inputs[1] in params):
            input_low, input_high, low, high = node_ranges[node]
            if inputs[0] not in params:
                input_params = QuantizationParams.from_range(input_low, input_high)
                inputs[0] = insert_call(quantize, inputs[0], input_params, node)
                params[inputs[0]] = input_params
            output_params = QuantizationParams.from_range(low * HEADROOM, high * HEADROOM)
            conv = Int8Conv(module, max_level, output_params, *(params[value] for value in inputs))
            params[fusion.replace_node(graph, node, conv, *inputs)] = output_params
        elif type(module) is nn.MaxPool2d and inputs[0] in params:
            pool = fusion.replace_node(graph, node, Int8MaxPool(module), *inputs)
            params[pool] = params[inputs[0]]
        else:
            for value in inputs:
                if (source := params.get(value)) is not None:
                    node.replace_input_with(value, insert_call(dequantize, value, source, node))
    return fusion.recompile_graph(graph)
