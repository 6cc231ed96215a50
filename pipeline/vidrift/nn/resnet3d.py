"""The inflated and non-local ResNets of Wang et al. (2018), with torchvision's layer names."""

from collections import OrderedDict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from vidrift.nn.non_local import NonLocal

BLOCK_COUNTS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
NON_LOCAL_AFTER = {50: ((), (1, 3), (1, 3, 5), ()), 101: ((), (1, 3), (6, 13, 20), ())}
CHUNK_STEPS = 4


class ChunkedNonLocal(NonLocal):
    """Attends within chunks of four steps, so that the cost on large maps is linear in time."""

    def forward(self, steps: Tensor, lengths: None = None) -> Tensor:  # type: ignore[override]
        """(B, C, T, H, W) -> the same shape."""
        return torch.cat(list(map(super().forward, steps.split(CHUNK_STEPS, 2))), 2)


class Bottleneck(nn.Module):
    """The first convolution has `taps` temporal taps. The second has the spatial stride."""

    def __init__(
        self, in_channels: int, width: int, taps: int, stride: int, non_local: NonLocal | None
    ) -> None:
        super().__init__()
        out_channels, strides = 4 * width, (1, stride, stride)
        self.conv1 = nn.Conv3d(in_channels, width, (taps, 1, 1), 1, (taps // 2, 0, 0), bias=False)
        self.bn1 = nn.BatchNorm3d(width)
        self.conv2 = nn.Conv3d(width, width, (1, 3, 3), strides, (0, 1, 1), bias=False)
        self.bn2 = nn.BatchNorm3d(width)
        self.conv3 = nn.Conv3d(width, out_channels, 1, bias=False)
        self.bn3 = nn.BatchNorm3d(out_channels)
        self.relu = nn.ReLU(inplace=True)
        self.downsample: nn.Module = nn.Identity()
        if in_channels != out_channels:
            projection = nn.Conv3d(in_channels, out_channels, 1, strides, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm3d(out_channels))
        self.non_local = non_local or nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        """(B, in_channels, T, H, W) -> (B, 4·width, T, H / stride, W / stride)."""
        shortcut = self.downsample(maps)
        maps = self.relu(self.bn1(self.conv1(maps)))
        maps = self.relu(self.bn2(self.conv2(maps)))
        return self.non_local(self.relu(self.bn3(self.conv3(maps)) + shortcut))


def _make_stage(stage: int, depth: int, non_local: bool) -> nn.Sequential:
    width = 64 * 2**stage
    in_channels, stride = (2 * width, 2) if stage else (width, 1)
    non_local_class = ChunkedNonLocal if stage == 1 else NonLocal
    blocks = []
    for block in range(BLOCK_COUNTS[depth][stage]):
        is_temporal = (True, block % 2 == 0, block % 2 == 0, block == 1)[stage]
        has_non_local = non_local and block in NON_LOCAL_AFTER[depth][stage]
        attention = non_local_class(4 * width) if has_non_local else None
        blocks.append(Bottleneck(in_channels, width, 3 if is_temporal else 1, stride, attention))
        in_channels, stride = 4 * width, 1
    return nn.Sequential(*blocks)


def build_resnet3d(depth: int = 50, non_local: bool = False) -> nn.Sequential:
    """ResNet-50 or -101: (B, 3, T, H, W) -> (B, 2048, T // 2, H / 32, W / 32)."""
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv3d(3, 64, (5, 7, 7), (1, 2, 2), (2, 3, 3), bias=False),
            bn1=nn.BatchNorm3d(64),
            relu=nn.ReLU(inplace=True),
            maxpool=nn.MaxPool3d((1, 3, 3), (1, 2, 2)),
            layer1=_make_stage(0, depth, non_local),
            time_pool=nn.MaxPool3d((2, 1, 1)),
            layer2=_make_stage(1, depth, non_local),
            layer3=_make_stage(2, depth, non_local),
            layer4=_make_stage(3, depth, non_local),
        )
    )


def inflate(state: Mapping[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """Repeat each 2D kernel over the t steps that `network` gives it, and divide by t."""
    inflated = dict(state)
    for key, parameter in network.state_dict().items():
        if parameter.ndim == 5 and key in state and state[key].ndim == 4:
            steps = parameter.shape[2]
            inflated[key] = (state[key].float() / steps)[:, :, None].expand(-1, -1, steps, -1, -1)
    return inflated
