"""ActionVLAD (Girdhar et al., 2017): residuals to learned cluster centers, summed over a clip."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidrift.nn.padding import as_cells, check_layout, fill_padding, project_channels

MIN_NORM = 1e-6  # an unused cluster stays 0: its rounding errors are not normalized to length 1


class ActionVlad(nn.Module):
    """V_k = Σ_i softmax_k(w_k·x_i + b_k) (x_i - c_k), over the L2-normalized descriptors x_i.

    Each V_k is L2-normalized, and then their concatenation.

    Args:
        channels: The input's channel count.
        clusters: The number of centers c_k.
        sharpness: α, the inverse temperature of the initial soft assignment.

    Example:
        >>> ActionVlad(256, clusters=8)(torch.randn(2, 256, 20)).shape
        torch.Size([2, 2048])
    """

    def __init__(self, channels: int, clusters: int = 64, sharpness: float = 1000.0) -> None:
        super().__init__()
        self.sharpness = sharpness
        self.centres = nn.Parameter(torch.empty(clusters, channels))
        self.assign = nn.Linear(channels, clusters)
        self.set_centers(F.normalize(torch.randn(clusters, channels)))

    @torch.no_grad()
    def set_centers(self, centers: Tensor) -> None:
        """Assign descriptors to their nearest center: w_k = 2α c_k, b_k = -α |c_k|²."""
        self.centres.copy_(centers)
        self.assign.weight.copy_(2 * self.sharpness * centers)
        self.assign.bias.copy_(-self.sharpness * centers.square().sum(1))

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, C, T) or (B, C, T, H, W) -> (B, clusters·C), in cluster-major order."""
        check_layout(steps, self.assign.in_features, lengths)
        # Scores are in the thousands, so the softmax needs more digits than half precision has.
        with torch.autocast(steps.device.type, enabled=False):
            cells = F.normalize(fill_padding(as_cells(steps), lengths).to(self.centres.dtype))
            scores = project_channels(cells, self.assign.weight, self.assign.bias)
            # Denormal weights are negligible, and make a CPU's products many times slower.
            weights = F.threshold(fill_padding(scores.softmax(1), lengths).flatten(2), 1e-20, 0.0)
            residuals = weights @ cells.flatten(2).mT - weights.sum(2, keepdim=True) * self.centres
            return F.normalize(F.normalize(residuals, dim=2, eps=MIN_NORM).flatten(1))
