"""Forward and backward time of PIC, against its literal windowed form and against Timeception.

python -m benchmarks.pic_layer [--shape 32 1024 64 7 7] [--layers 1 4]
"""

import argparse
import statistics
import time
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidrift.hardware import select_device
from vidrift.nn.padding import as_cells, restore_grid
from vidrift.nn.pic import Pic, pic_cascade
from vidrift.nn.timeception import TimeceptionCascade


class LiteralPic(Pic):
    """A direct implementation of eq. 2 to 5, with explicit windows and no fused projections."""

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        assert lengths is None
        reduced = self.reduce(as_cells(steps).movedim(1, -1))
        # Replicate padding does not change the maximum of a window at the boundary.
        padding = (0, 0, 0, 0, (self.window - 1) // 2, self.window // 2)
        windows = F.pad(reduced, padding, "replicate").unfold(1, self.window, 1)
        max_similarity = (windows.mT @ self.keys.T).amax(-2)
        mixed_values = F.relu(self.mix(max_similarity)) @ self.values
        return steps + restore_grid(self.expand(mixed_values).movedim(-1, 1), steps)


def measure_forward_backward(network: nn.Module, steps: Tensor) -> float:
    start = time.perf_counter()
    output = network(steps)
    output.backward(output.detach())
    if steps.is_cuda:
        torch.cuda.synchronize(steps.device)
    elapsed = time.perf_counter() - start
    network.zero_grad()
    return elapsed


def compare_networks(
    title: str, variants: dict[str, nn.Module], steps: Tensor, repeats: int
) -> None:
    """Print median times, and their ratio to the first variant's, after one warm-up round."""
    networks = [network.to(steps.device) for network in variants.values()]
    rounds = [
        [measure_forward_backward(network, steps) for network in networks]
        for _ in range(repeats + 1)
    ]
    medians = [statistics.median(times) for times in zip(*rounds[1:], strict=True)]
    print(title)
    for name, median in zip(variants, medians, strict=True):
        print(f"  {name:<28}{median:8.3f} s{median / medians[0]:7.1f}x", flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=5, default=[32, 1024, 64, 7, 7])
    parser.add_argument("--layers", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--channels-first", action="store_true", help="heads use channels-last")
    options = parser.parse_args(arguments)

    steps = torch.randn(options.shape, device=select_device(options.device))
    channels = options.shape[1]
    if not options.channels_first:
        steps = steps.contiguous(memory_format=torch.channels_last_3d)
    print(f"Forward and backward on {tuple(steps.shape)}, float32, {steps.device}")
    single_layers = {"PIC": Pic(channels), "literal PIC": LiteralPic(channels)}
    compare_networks("A single layer", single_layers, steps, options.repeats)
    for layers in options.layers:
        cascades = {
            "PIC": pic_cascade(channels, layers),
            "literal PIC": pic_cascade(channels, layers, layer=LiteralPic),
            "Timeception": TimeceptionCascade(channels, layers),
        }
        compare_networks(
            f"{layers} layers, with batch norm and pooling", cascades, steps, options.repeats
        )


if __name__ == "__main__":
    main()
