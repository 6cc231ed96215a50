"""Graph rewrites: batch norm folding, and fusion of convolutions with the operators after them."""

import operator
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from vidrift.hardware import LINEAR_OPERATORS, has_onednn
from vidrift.nn.non_local import NonLocal

CONVOLUTIONS = (nn.Conv2d, nn.Conv3d)
ONEDNN_ACTIVATIONS = {nn.ReLU: "relu", nn.SiLU: "swish", nn.Hardswish: "hardswish"}
CONV_OPERATORS = (
    "mkldnn._convolution_pointwise",
    "mkldnn._convolution_pointwise_",
    "mkldnn._reorder_convolution_weight",
)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        has_conv = any(type(child) in CONVOLUTIONS for child in module.modules())
        return super().is_leaf_module(module, name) or not has_conv or isinstance(module, NonLocal)


class FusedConv(nn.Module):
    """Computes activation(conv(inputs) + residual) in one oneDNN call, on prepacked weights."""

    def __init__(self, conv: nn.Conv2d, activation: nn.Module | None) -> None:
        super().__init__()
        self.conv, self.activation = conv, activation or nn.Identity()
        self.activation_name = ONEDNN_ACTIVATIONS.get(type(self.activation), "none")
        self.geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self._packed: dict[torch.Size, Tensor] = {}

    def forward(self, inputs: Tensor, residual: Tensor | None = None) -> Tensor:
        """All tensors are (batch, channels, [time,] h, w). `residual` is overwritten."""
        if not has_onednn(*CONV_OPERATORS):
            return self.activation(self.conv(inputs) + (0 if residual is None else residual))
        ops, inputs = torch.ops.mkldnn, inputs.to(self.conv.weight.dtype)
        if inputs.shape not in self._packed:
            self._packed[inputs.shape] = ops._reorder_convolution_weight(
                self.conv.weight, *self.geometry, inputs.shape
            )
        operands = (inputs, self._packed[inputs.shape], self.conv.bias, *self.geometry)
        if residual is None:
            return ops._convolution_pointwise(*operands, self.activation_name, [], "")
        residual = residual.to(inputs.dtype)
        return ops._convolution_pointwise_.binary(residual, *operands, "add", 1.0, "relu", [], "")


class PackedLinear(nn.Module):
    """A linear layer that runs in oneDNN, on prepacked weights."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = linear
        self.activation: tuple[str, list[float], str] = ("none", [], "")
        self._packed: dict[int, Tensor] = {}

    def forward(self, inputs: Tensor) -> Tensor:
        """(..., in_features) -> (..., out_features)."""
        ops, rows = torch.ops.mkldnn, inputs.numel() // inputs.shape[-1]
        if rows not in self._packed:
            self._packed[rows] = ops._reorder_linear_weight(self.linear.weight, rows)
        inputs = inputs.to(self.linear.weight.dtype)
        return ops._linear_pointwise(inputs, self._packed[rows], self.linear.bias, *self.activation)


def get_module(graph: fx.GraphModule, node: Any) -> Any:
    """Return the module that `node` calls, or None."""
    is_call = isinstance(node, fx.Node) and node.op == "call_module"
    return graph.get_submodule(node.target) if is_call else None


def find_nodes(graph: fx.GraphModule, *module_types: type) -> dict[fx.Node, Any]:
    """Return the nodes that call a module of exactly one of these types, with their modules."""
    modules = {node: get_module(graph, node) for node in graph.graph.nodes}
    return {node: module for node, module in modules.items() if type(module) in module_types}


def replace_node(graph: fx.GraphModule, node: fx.Node, module: nn.Module, *inputs: Any) -> fx.Node:
    """Replace `node` by a call of `module` on `inputs`, and return the new node."""
    name = f"{node.name}_{len(list(graph.children()))}"
    graph.add_submodule(name, module)
    with graph.graph.inserting_before(node):
        replacement = graph.graph.call_module(name, inputs)
    node.replace_all_uses_with(replacement)
    graph.graph.erase_node(node)
    return replacement


def recompile_graph(graph: fx.GraphModule) -> fx.GraphModule:
    graph.delete_all_unused_submodules()
    graph.recompile()
    return graph


def fold_batch_norms(network: nn.Module) -> fx.GraphModule:
    """Trace `network`, and fold batch norms into convolutions. Raises if it cannot be traced."""
    from timm.layers import BatchNormAct2d  # slow to import, and not needed with a stored graph

    graph = fx.GraphModule(network, _Tracer().trace(network))
    for node, norm in find_nodes(graph, nn.BatchNorm2d, nn.BatchNorm3d, BatchNormAct2d).items():
        source: Any = node.args[0]
        if type(conv := get_module(graph, source)) in CONVOLUTIONS and len(source.users) == 1:
            folded = replace_node(graph, source, fuse_conv_bn_eval(conv, norm), *source.args)
            replace_node(graph, node, getattr(norm, "act", nn.Identity()), folded)
    for node in find_nodes(graph, nn.Identity, nn.Dropout):
        node.replace_all_uses_with(node.all_input_nodes[0])
        graph.graph.erase_node(node)
    return recompile_graph(graph)


def pack_linear_layers(network: nn.Module) -> None:
    """Replace linear layers by `PackedLinear` in place, and fuse the GELU of timm's MLPs."""
    from timm.layers import GELU, Mlp

    modules: list[Any] = list(network.modules()) if has_onednn(*LINEAR_OPERATORS) else []
    for parent in modules:
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, PackedLinear(child))
        is_packed_mlp = type(parent) is Mlp and type(parent.fc1) is PackedLinear
        if is_packed_mlp and type(parent.act) in (nn.GELU, GELU):
            parent.fc1.activation = ("gelu", [], getattr(parent.act, "approximate", "none"))
            parent.act = nn.Identity()


def fuse_convolutions(graph: fx.GraphModule) -> fx.GraphModule:
    """Replace each convolution, with its residual addition and activation, by a `FusedConv`."""
    for node, conv in reversed(find_nodes(graph, *CONVOLUTIONS).items()):
        if conv.padding_mode != "zeros" or isinstance(conv.padding, str):
            continue
        chain, inputs = [node], [node.args[0]]
        if (residual := _find_residual(graph, node)) is not None:
            chain += node.users
            inputs.append(residual)
        if activation := _find_activation(graph, chain[-1]):
            chain += chain[-1].users
        replace_node(graph, chain.pop(), FusedConv(conv, activation), *inputs)
        for replaced in reversed(chain):
            graph.graph.erase_node(replaced)
    return recompile_graph(graph)


def _find_activation(graph: fx.GraphModule, node: fx.Node) -> nn.Module | None:
    """Return the activation that is the only user of `node`, if oneDNN can fuse it."""
    if len(node.users) != 1:
        return None
    (user,) = node.users
    module = nn.ReLU() if user.target in (F.relu, torch.relu) else get_module(graph, user)
    return module if type(module) in ONEDNN_ACTIVATIONS else None


def _find_residual(graph: fx.GraphModule, conv: fx.Node) -> fx.Node | None:
    """Return `residual` in relu(conv + residual), if no later node reads it."""
    total = next(iter(conv.users))
    if len(conv.users) != 1 or total.target not in (operator.add, operator.iadd):
        return None
    residual: Any = total.args[total.args[0] is conv]
    if residual is conv.args[0] or get_module(graph, residual) is None:
        return None
    readers = [user for user in residual.users if user is not total]
    is_last_use = all(r < total and type(get_module(graph, r)) in CONVOLUTIONS for r in readers)
    return residual if is_last_use and type(_find_activation(graph, total)) is nn.ReLU else None
