"""Conversion of torch modules to ONNX, and assembly of a head and a backbone into one graph."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, compose, helper, numpy_helper
from onnxscript import ir, optimizer
from torch import Tensor, nn

from vidrift.errors import VidriftError
from vidrift.inference.model_file import HeadInterface
from vidrift.video import subject

Shape = Sequence[int | str]  # a string names a dynamic axis
# A module of one step or segment, or a serialized graph that takes a batch of one segment.
StepNetwork = nn.Module | bytes
INPUT_TYPES = {
    "features": TensorProto.FLOAT,
    "frames": TensorProto.UINT8,
    "step_indices": TensorProto.INT64,
    "geometry": TensorProto.FLOAT,
    "length": TensorProto.INT64,
}


def build_graph(
    head: nn.Module,
    step_shape: Sequence[int],
    backbone: StepNetwork | None,
    inputs: dict[str, Shape],
) -> tuple[ModelProto, HeadInterface]:
    """Return a graph from `inputs`, which are keys of INPUT_TYPES, to `probabilities`.

    `head` maps (batch, steps, *step_shape) and (batch,) lengths to probabilities and logits.
    """
    # torch assumes that a dynamic size is not 1 when it selects memory layouts. No value depends
    # on that assumption, and ONNX has no layouts, so the graph also accepts sizes of 1.
    batch, steps = (torch.export.Dim(name, min=2) for name in ("batch", "steps"))
    example = {"features": torch.zeros(3, 37, *step_shape), "valid_length": torch.full((3,), 37)}
    dynamic_shapes = ({0: batch, 1: steps}, {0: batch})
    model = _convert_module(head, example, ["probabilities", "logits"], dynamic_shapes)
    graph = model.graph
    signature = GraphProto(input=graph.input, output=graph.output[1:]).SerializeToString()
    nodes = [] if backbone is None else _build_feature_nodes(backbone, inputs, step_shape)
    nodes += _build_length_check("features")
    interface = HeadInterface(len(nodes), signature)
    nodes += graph.node
    del graph.node[:], graph.input[:], graph.output[1:]
    graph.node.extend(nodes)
    for name, shape in inputs.items():
        graph.input.append(helper.make_tensor_value_info(name, INPUT_TYPES[name], shape))
    graph.output[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return model, interface


def _build_feature_nodes(
    backbone: StepNetwork, inputs: dict[str, Shape], step_shape: Sequence[int]
) -> list[NodeProto]:
    """`frames`, and `step_indices` and `geometry` if they are inputs -> `features`."""
    nodes = [_build_backbone_node(backbone, [int(size) for size in inputs["frames"][2:]])]
    grid_shape = step_shape[1:]
    if "step_indices" in inputs:
        channels = step_shape[0] - subject.GEOMETRY_CHANNEL_COUNT * ("geometry" in inputs)
        nodes[-1].output[0] = "select/input"
        nodes += _build_step_selection([channels, *grid_shape])
    if "geometry" in inputs:
        nodes[-1].output[0] = "focus/input"
        nodes += _build_geometry_channels(len(grid_shape))
    return nodes


def _build_step_selection(step_shape: Sequence[int]) -> list[NodeProto]:
    """(batch, segments, segment steps, *step_shape) `select/input` -> `features`."""
    node = helper.make_node
    return [
        node("Constant", [], ["select/shape"], value_ints=[0, -1, *step_shape]),
        node("Reshape", ["select/input", "select/shape"], ["select/outputs"]),
        node("Constant", [], ["select/axis"], value_ints=[2]),
        node("Unsqueeze", ["step_indices", "select/axis"], ["select/indices"]),
        node("GatherND", ["select/outputs", "select/indices"], ["features"], batch_dims=1),
    ]


def _build_geometry_channels(grid_axis_count: int) -> list[NodeProto]:
    """`focus/input` and `geometry` -> `features`: `subject.prepend_geometry` as ONNX operators."""
    node = helper.make_node
    thresholds = (np.arange(subject.THRESHOLD_COUNT, dtype="f") + 0.5) / subject.THRESHOLD_COUNT
    shape = [0, 0, subject.GEOMETRY_CHANNEL_COUNT, *[1] * grid_axis_count]
    return [
        node("Constant", [], ["focus/thresholds"], value=numpy_helper.from_array(thresholds)),
        node("Constant", [], ["focus/slope"], value_float=subject.THRESHOLD_SLOPE),
        node("Constant", [], ["focus/gain"], value_float=subject.GEOMETRY_GAIN),
        node("Constant", [], ["focus/shape"], value_ints=shape),
        node("Constant", [], ["focus/last_axis"], value_ints=[-1]),
        node("Constant", [], ["focus/channel_axis"], value_ints=[2]),
        node("Unsqueeze", ["geometry", "focus/last_axis"], ["focus/values"]),
        node("Sub", ["focus/values", "focus/thresholds"], ["focus/offsets"]),
        node("Mul", ["focus/offsets", "focus/slope"], ["focus/scaled"]),
        node("Tanh", ["focus/scaled"], ["focus/codes"]),
        node("Reshape", ["focus/codes", "focus/shape"], ["focus/unit_channels"]),
        node("ReduceL2", ["focus/input", "focus/channel_axis"], ["focus/norms"]),
        node("Mul", ["focus/norms", "focus/gain"], ["focus/amplitudes"]),
        node("Mul", ["focus/amplitudes", "focus/unit_channels"], ["focus/channels"]),
        node("Concat", ["focus/channels", "focus/input"], ["features"], axis=2),
    ]


def _build_backbone_node(backbone: StepNetwork, pixel_shape: Sequence[int]) -> NodeProto:
    """`frames` -> `features`, by a scan over clips and over their steps.

    The backbone's shapes stay static, and its activations' memory does not grow with the length.
    """
    if isinstance(backbone, bytes):
        stored = ir.from_proto(ModelProto.FromString(backbone))
        step_graph = _remove_batch_axis(_serialize_without_paths(stored).graph)
    else:
        pixels = torch.zeros(*pixel_shape, dtype=torch.uint8)
        step_graph = _convert_module(backbone, {"pixels": pixels}, ["output"]).graph
    compose.add_prefix_graph(step_graph, "backbone/", inplace=True)
    clip_graph = helper.make_graph(
        [helper.make_node("Scan", ["clip"], ["clip_features"], body=step_graph, num_scan_inputs=1)],
        "clip",
        [helper.make_tensor_value_info("clip", TensorProto.UINT8, None)],
        [helper.make_tensor_value_info("clip_features", TensorProto.FLOAT, None)],
    )
    return helper.make_node("Scan", ["frames"], ["features"], body=clip_graph, num_scan_inputs=1)


def _remove_batch_axis(graph: GraphProto) -> GraphProto:
    """Remove the leading axis, of length 1, from the graph's only input and output."""
    (pixels,), (features,) = graph.input, graph.output
    node = helper.make_node
    graph.node.insert(0, node("Constant", [], ["single/axis"], value_ints=[0]))
    graph.node.insert(1, node("Unsqueeze", ["single/pixels", "single/axis"], [pixels.name]))
    graph.node.append(node("Squeeze", [features.name, "single/axis"], ["single/features"]))
    for value, name in ((pixels, "single/pixels"), (features, "single/features")):
        value.name = name
        del value.type.tensor_type.shape.dim[0]
    return graph


def _build_length_check(input_name: str) -> list[NodeProto]:
    """`length` -> `valid_length`. ONNX has no assertion, so an invalid length fails a Reshape."""
    node, message = helper.make_node, "each clip needs one length from 1 to the number of steps"
    return [
        node("Shape", [input_name], ["check/batch"], end=1),
        node("Shape", [input_name], ["check/steps"], start=1, end=2),
        node("Constant", [], ["check/zero"], value_int=0),
        node("Greater", ["length", "check/zero"], ["check/positive"]),
        node("LessOrEqual", ["length", "check/steps"], ["check/bounded"]),
        node("And", ["check/positive", "check/bounded"], ["check/valid"]),
        node("Compress", ["length", "check/valid"], ["check/lengths"], axis=0),
        node("Reshape", ["check/lengths", "check/batch"], ["valid_length"], name=message),
    ]


@contextmanager
def _suppress_warnings(logger_name: str) -> Iterator[None]:
    """The exporter's warnings concern its internals, which a user cannot act on."""
    logger = logging.getLogger(logger_name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@_suppress_warnings("torch.onnx")
@_suppress_warnings("onnxscript")
def _convert_module(
    module: nn.Module,
    inputs: dict[str, Tensor],
    output_names: list[str],
    dynamic_shapes: Any = None,
) -> ModelProto:
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program: Any = torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=output_names,
                dynamic_shapes=dynamic_shapes,
                # The optimizer removes the addition of an epsilon, so a head's 0/eps would be NaN.
                optimize=dynamic_shapes is None,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise VidriftError(f"torch cannot export this model to ONNX: {cause}") from error
    try:
        _check_dynamic_axes(program.exported_program, 2 if dynamic_shapes else 0)
    except VidriftError:
        # len(steps) fixes the batch size in the default tracer, but not in the strict one.
        with suppress(Exception), warnings.catch_warnings(action="ignore"), torch.no_grad():
            exported = torch.export.export(
                module, tuple(inputs.values()), dynamic_shapes=dynamic_shapes, strict=True
            )
            names: Any = {"input_names": list(inputs), "output_names": output_names}
            program = torch.onnx.export(exported, optimize=False, verbose=False, **names)
        _check_dynamic_axes(program.exported_program, 2)
    optimizer.inline(program.model)
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    return _serialize_without_paths(program.model)


def _serialize_without_paths(model: ir.Model) -> ModelProto:
    for node in model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which contain local paths
    return ir.to_proto(model)


def _check_dynamic_axes(program: torch.export.ExportedProgram, axis_count: int) -> None:
    """The exporter silently fixes or bounds an axis on which the module's code branches."""
    node = next(n for n in program.graph.nodes if n.name == program.graph_signature.user_inputs[0])
    ranges = {str(symbol): bounds for symbol, bounds in program.range_constraints.items()}
    for size in node.meta["val"].shape[:axis_count]:
        bounds = ranges.get(str(size))
        if bounds is None or bounds.lower > 2 or bounds.upper < 2**31:
            raise VidriftError(
                "The head cannot be exported to ONNX, because its code depends on the batch size "
                "or on the number of steps. Use tensor operations instead of Python control flow."
            )
