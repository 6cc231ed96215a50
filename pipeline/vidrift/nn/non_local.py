"""The non-local block of Wang et al. (2018), in its embedded Gaussian form."""

from torch import Tensor, nn
from torch.nn import functional as F

from vidrift.nn.padding import PaddedBatchNorm, check_layout, make_length_mask


class NonLocal(nn.Module):
    """z_i = x_i + BN(W_o Σ_j softmax_j(θ(x_i)·φ(x_j) / √d) g(x_j)), with d = channels / 2.

    i and j range over all steps and spatial positions. A new block is the identity, because the
    scale of its BN is initialized to 0.

    Args:
        channels: The channel count of the input and the output.
        spatial_pool: Max-pool the input of φ and g by 1x2x2, as inside a ResNet.

    Example:
        >>> NonLocal(64)(torch.randn(2, 64, 8, 4, 4)).shape
        torch.Size([2, 64, 8, 4, 4])
    """

    def __init__(self, channels: int, spatial_pool: bool = True) -> None:
        super().__init__()
        inner_size = max(channels // 2, 1)
        self.spatial_pool = spatial_pool
        self.theta = _make_projection(channels, inner_size)
        self.phi = _make_projection(channels, inner_size)
        self.g = _make_projection(channels, inner_size)
        self.out = _make_projection(inner_size, channels)
        self.norm = PaddedBatchNorm(channels)
        nn.init.zeros_(self.norm.weight)

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, C, T) or (B, C, T, H, W) -> the same shape."""
        check_layout(steps, self.norm.num_features, lengths)
        grid = context = steps[..., None, None] if steps.ndim == 3 else steps
        if self.spatial_pool:
            context = F.max_pool3d(grid, (1, min(2, grid.shape[3]), min(2, grid.shape[4])))
        mask = None
        if lengths is not None:
            step_mask = make_length_mask(lengths.to(steps.device), grid.shape[2])
            cell_count = context.shape[3] * context.shape[4]
            mask = step_mask[:, :, None].expand(-1, -1, cell_count).flatten(1)[:, None, None]
        projections = (self.theta(grid), self.phi(context), self.g(context))
        # The fused attention kernels need contiguous (B, 1, T·H·W, d) inputs.
        query, key, value = (x.flatten(2).mT.contiguous()[:, None] for x in projections)
        attended = F.scaled_dot_product_attention(query, key, value, mask)
        residual = self.out(attended[:, 0].transpose(1, 2).unflatten(2, grid.shape[2:]))
        residual = self.norm(residual) if lengths is None else self.norm(residual, lengths)
        return steps + residual.reshape(steps.shape)


def _make_projection(in_channels: int, out_channels: int) -> nn.Conv3d:
    conv = nn.Conv3d(in_channels, out_channels, 1)
    nn.init.normal_(conv.weight, std=0.01)
    assert conv.bias is not None
    nn.init.zeros_(conv.bias)
    return conv
