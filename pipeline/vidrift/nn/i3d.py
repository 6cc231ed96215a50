"""I3D (Carreira and Zisserman, 2017), with the layer names of the usual PyTorch checkpoints."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Size3d = tuple[int, int, int]  # time, height, width


class SamePad(nn.Module):
    """TensorFlow's "same" padding: n steps give ceil(n / stride), and any odd zero is appended."""

    def __init__(self, kernel: Size3d, stride: Size3d) -> None:
        super().__init__()
        self.kernel, self.stride = kernel, stride

    def forward(self, maps: Tensor) -> Tensor:
        """(B, C, T, H, W) -> the same, zero-padded along T, H and W."""
        padding = []
        for axis in (-1, -2, -3):
            total = self.kernel[axis] - 1 - (maps.shape[axis] - 1) % self.stride[axis]
            padding += [total // 2, total - total // 2]
        return F.pad(maps, padding)


class ConvBlock(nn.Sequential):
    """Same padding, convolution, batch norm, ReLU."""

    def __init__(self, in_channels: int, out_channels: int, kernel: int, stride: int = 1) -> None:
        super().__init__()
        if stride > 1:
            self.pad = SamePad((kernel, kernel, kernel), (stride, stride, stride))
        padding = kernel // 2 if stride == 1 else 0
        self.conv3d = nn.Conv3d(in_channels, out_channels, kernel, stride, padding, bias=False)
        self.bn = nn.BatchNorm3d(out_channels, eps=1e-3, momentum=0.01)
        self.relu = nn.ReLU(inplace=True)


class InceptionBlock(nn.Module):
    """`widths` are the output channel counts of b0, b1a, b1b, b2a, b2b and b3b."""

    def __init__(self, in_channels: int, *widths: int) -> None:
        super().__init__()
        b0, b1a, b1b, b2a, b2b, b3b = widths
        self.b0 = ConvBlock(in_channels, b0, 1)
        self.b1a, self.b1b = ConvBlock(in_channels, b1a, 1), ConvBlock(b1a, b1b, 3)
        self.b2a, self.b2b = ConvBlock(in_channels, b2a, 1), ConvBlock(b2a, b2b, 3)
        # The input comes from a ReLU, so torch's padding by -inf equals padding by zeros.
        self.b3a, self.b3b = nn.MaxPool3d(3, 1, 1), ConvBlock(in_channels, b3b, 1)

    def forward(self, maps: Tensor) -> Tensor:
        """(B, in_channels, T, H, W) -> (B, b0 + b1b + b2b + b3b, T, H, W)."""
        branches = ((self.b1a, self.b1b), (self.b2a, self.b2b), (self.b3a, self.b3b))
        return torch.cat([self.b0(maps), *(second(first(maps)) for first, second in branches)], 1)


def _make_max_pool(kernel: Size3d, stride: Size3d) -> nn.Module:
    return nn.Sequential(SamePad(kernel, stride), nn.MaxPool3d(kernel, stride))


def build_i3d() -> nn.Sequential:
    """(B, 3, T, H, W) in -1..1 -> (B, 1024, T / 8, H / 32, W / 32), each rounded up."""
    return nn.Sequential(
        OrderedDict(
            Conv3d_1a_7x7=ConvBlock(3, 64, 7, stride=2),
            MaxPool3d_2a_3x3=_make_max_pool((1, 3, 3), (1, 2, 2)),
            Conv3d_2b_1x1=ConvBlock(64, 64, 1),
            Conv3d_2c_3x3=ConvBlock(64, 192, 3),
            MaxPool3d_3a_3x3=_make_max_pool((1, 3, 3), (1, 2, 2)),
            Mixed_3b=InceptionBlock(192, 64, 96, 128, 16, 32, 32),
            Mixed_3c=InceptionBlock(256, 128, 128, 192, 32, 96, 64),
            MaxPool3d_4a_3x3=_make_max_pool((3, 3, 3), (2, 2, 2)),
            Mixed_4b=InceptionBlock(480, 192, 96, 208, 16, 48, 64),
            Mixed_4c=InceptionBlock(512, 160, 112, 224, 24, 64, 64),
            Mixed_4d=InceptionBlock(512, 128, 128, 256, 24, 64, 64),
            Mixed_4e=InceptionBlock(512, 112, 144, 288, 32, 64, 64),
            Mixed_4f=InceptionBlock(528, 256, 160, 320, 32, 128, 128),
            MaxPool3d_5a_2x2=_make_max_pool((2, 2, 2), (2, 2, 2)),
            Mixed_5b=InceptionBlock(832, 256, 160, 320, 32, 128, 128),
            Mixed_5c=InceptionBlock(832, 384, 192, 384, 48, 128, 128),
        )
    )
