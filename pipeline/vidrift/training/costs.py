"""The cost of a head's forward pass, for the PIC paper's Figure 6."""

import time
from statistics import median
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

WARM_UP_PASSES, TIMED_PASSES = 3, 15


class InferenceCost(NamedTuple):
    seconds: float  # the median forward pass, on the CPU
    parameters: int
    operations: int  # in matrix products and convolutions; a multiply-add is two


@torch.no_grad()
def measure_cost(network: nn.Module, clip: torch.Tensor) -> InferenceCost:
    """`clip` is (steps, *step_shape). The network is left on the CPU, in evaluation mode."""
    network, inputs = network.cpu().eval(), (clip[None], torch.tensor([len(clip)]))
    seconds = []
    for _ in range(WARM_UP_PASSES + TIMED_PASSES):
        start = time.perf_counter()
        network(*inputs)
        seconds.append(time.perf_counter() - start)
    # The counter does not count the CPU's fused kernels for attention and LSTMs.
    with (
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.mkldnn.flags(False, None, None, None),
        FlopCounterMode(display=False) as counter,
    ):
        network(*inputs)
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return InferenceCost(median(seconds[WARM_UP_PASSES:]), parameters, counter.get_total_flops())
