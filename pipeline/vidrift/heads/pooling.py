"""The simplest baselines: temporal pooling with a ridge readout."""

from vidrift.heads.ridge import RidgeHead
from vidrift.nn.summaries import Pooling, Summary


class MeanHead(RidgeHead):
    """Ridge regression on the mean over time."""

    reduction = "mean"

    def make_summary(self, step_shape: tuple[int, ...]) -> Summary:
        return Pooling(step_shape[0], self.reduction)


class MaxHead(MeanHead):
    """Ridge regression on each channel's maximum over time."""

    reduction = "max"


class SumHead(MeanHead):
    """Ridge regression on the sum over time, which also encodes the clip's length."""

    reduction = "sum"
