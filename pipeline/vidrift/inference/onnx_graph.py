"""Conversion of torch modules to ONNX, and assembly of a head and a backbone into one graph.

Importing this module requires the onnx extra.
"""

import logging
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from onnx import ModelProto, NodeProto, TensorProto, compose, helper
from onnxscript import optimizer
from torch import Tensor, nn

from vidrift.errors import VidriftError

Shape = Sequence[int | str]  # a string names a dynamic axis


def build_graph(
    head: nn.Module, step_shape: Sequence[int], backbone: nn.Module | None, input_shape: Shape
) -> ModelProto:
    """Return a graph from `features` (`frames` with a backbone) and `length` to `probabilities`.

    `head` takes (batch, steps, *step_shape) and (batch,) lengths. `backbone` takes one step.
    """
    # torch assumes that a dynamic size is not 1 when it selects memory layouts. No value depends
    # on that assumption, and ONNX has no layouts, so the graph also accepts sizes of 1.
    batch, steps = (torch.export.Dim(name, min=2) for name in ("batch", "steps"))
    inputs = {"features": torch.zeros(3, 37, *step_shape), "valid_length": torch.full((3,), 37)}
    model = _convert_module(head, inputs, "probabilities", ({0: batch, 1: steps}, {0: batch}))
    name, dtype, nodes = "features", TensorProto.FLOAT, []
    if backbone is not None:
        name, dtype = "frames", TensorProto.UINT8
        nodes = [_build_backbone_node(backbone, [int(size) for size in input_shape[2:]])]
    graph = model.graph
    nodes += [*_build_length_check(name), *graph.node]
    del graph.node[:], graph.input[:]
    graph.node.extend(nodes)
    graph.input.append(helper.make_tensor_value_info(name, dtype, input_shape))
    graph.input.append(helper.make_tensor_value_info("length", TensorProto.INT64, ["batch"]))
    graph.output[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def _build_backbone_node(backbone: nn.Module, pixel_shape: Sequence[int]) -> NodeProto:
    """`frames` -> `features`, by a scan over clips and over their steps.

    The backbone's shapes stay static, and its activations' memory does not grow with the length.
    """
    pixels = torch.zeros(*pixel_shape, dtype=torch.uint8)
    step_graph = _convert_module(backbone, {"pixels": pixels}, "output").graph
    compose.add_prefix_graph(step_graph, "backbone/", inplace=True)
    clip_graph = helper.make_graph(
        [helper.make_node("Scan", ["clip"], ["clip_features"], body=step_graph, num_scan_inputs=1)],
        "clip",
        [helper.make_tensor_value_info("clip", TensorProto.UINT8, None)],
        [helper.make_tensor_value_info("clip_features", TensorProto.FLOAT, None)],
    )
    return helper.make_node("Scan", ["frames"], ["features"], body=clip_graph, num_scan_inputs=1)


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


def _convert_module(
    module: nn.Module, inputs: dict[str, Tensor], output_name: str, dynamic_shapes: Any = None
) -> ModelProto:
    # The exporter's warnings concern torch's internals, which a user cannot act on.
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program: Any = torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=[output_name],
                dynamic_shapes=dynamic_shapes,
                # The optimizer removes the addition of an epsilon, so a head's 0/eps would be NaN.
                optimize=dynamic_shapes is None,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise VidriftError(f"torch cannot export this model to ONNX: {cause}") from error
    finally:
        logger.setLevel(level)
    try:
        _check_dynamic_axes(program.exported_program, 2 if dynamic_shapes else 0)
    except VidriftError:
        # len(steps) fixes the batch size in the default tracer, but not in the strict one.
        with suppress(Exception), warnings.catch_warnings(action="ignore"), torch.no_grad():
            exported = torch.export.export(
                module, tuple(inputs.values()), dynamic_shapes=dynamic_shapes, strict=True
            )
            names: Any = {"input_names": list(inputs), "output_names": [output_name]}
            program = torch.onnx.export(exported, optimize=False, verbose=False, **names)
        _check_dynamic_axes(program.exported_program, 2)
    optimizer.inline(program.model)
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which contain local paths
    return program.model_proto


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
