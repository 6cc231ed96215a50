"""The neural heads that PIC and CDN are compared with."""

import warnings
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.nn import functional as F

from vidrift.heads.constraints import Constraints, Integer, Real
from vidrift.heads.trained import AUTO, TrainedHead
from vidrift.nn.actionvlad import ActionVlad
from vidrift.nn.cascade import NEGATIVE_SLOPE, Cascade, PooledCascade
from vidrift.nn.classifier import SequenceClassifier, make_mlp_readout
from vidrift.nn.filters import AttentionFilters, LstmFilters
from vidrift.nn.lstm import MeanLstm
from vidrift.nn.non_local import NonLocal
from vidrift.nn.seeding import lock_global_generator
from vidrift.nn.timeception import KERNELS_BY_FORM, TimeceptionCascade


@dataclass(eq=False, repr=False, kw_only=True)
class TimeceptionHead(TrainedHead):
    """Multi-scale temporal convolutions. `groups=None` makes groups of about 128 channels."""

    layers: int = AUTO
    form: str = "dilated"
    groups: int | None = None
    hidden: int = AUTO

    constraints: ClassVar[Constraints] = {
        "form": KERNELS_BY_FORM,
        "groups": Integer(1, 4096, also=(None,)),
    }

    def _layers(self, channels: int, classes: int) -> tuple[nn.Module, nn.Module]:
        cascade = TimeceptionCascade(channels, self.setting("layers"), self.groups, self.form)
        sizes = (cascade.out_channels, self.setting("hidden"), classes)
        return PooledCascade(cascade), make_mlp_readout(*sizes, self.dropout, NEGATIVE_SLOPE)


@dataclass(eq=False, repr=False, kw_only=True)
class NonLocalHead(TrainedHead):
    """Self-attention over all steps and cells, with PIC's classifier. It is invariant to order."""

    layers: int = AUTO
    hidden: int = AUTO

    preset_overrides: ClassVar[dict[str, Any]] = {"layers": 2}

    def _layers(self, channels: int, classes: int) -> tuple[nn.Module, nn.Module]:
        blocks = [NonLocal(channels, spatial_pool=False) for _ in range(self.setting("layers"))]
        readout = make_mlp_readout(channels, self.setting("hidden"), classes, self.dropout)
        return PooledCascade(Cascade(blocks)), readout


@dataclass(eq=False, repr=False, kw_only=True)
class ActionVladHead(TrainedHead):
    """A linear classifier on ActionVLAD, initialized by k-means. It is invariant to order."""

    clusters: int = 64
    sharpness: float = 1000.0

    constraints: ClassVar[Constraints] = {
        "clusters": Integer(1, 1024),
        "sharpness": Real(1e-3, 1e5),
    }
    max_grad_norm = 5.0
    ridge_gain = 0.0  # k-means would put a center on each class, and leave only noise as residuals
    # The ratio of the authors' learning rates: 1e-4, and 0.01 for the classifier.
    lr_multipliers: ClassVar[dict[str, float]] = {"embedding.": 0.01, "temporal.": 0.01}

    def _layers(self, channels: int, classes: int) -> tuple[nn.Module, nn.Module]:
        linear = nn.Linear(self.clusters * channels, classes)
        readout = nn.Sequential(nn.Dropout(self.dropout), linear)
        return ActionVlad(channels, self.clusters, self.sharpness), readout

    @torch.no_grad()
    def _initialize_from_data(self, network: SequenceClassifier, descriptors: Tensor) -> None:
        if network.embedding.width < descriptors.shape[1]:  # cluster the noisy inputs of training
            mean = network.embedding.mean
            with lock_global_generator(self.seed):
                descriptors = mean + F.dropout(descriptors - mean, self.input_dropout)
        points = F.normalize(network.embedding(descriptors[:, None])[..., 0])
        points = points.repeat(-(-self.clusters // len(points)), 1)
        # Duplicate centers are harmless. With several threads, the summation order would vary.
        ignore_duplicates = warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
        with ignore_duplicates, threadpool_limits(1, "openmp"):
            kmeans = KMeans(self.clusters, max_iter=30, random_state=self.seed).fit(points.numpy())
        assert isinstance(network.temporal, ActionVlad)
        network.temporal.set_centers(torch.from_numpy(kmeans.cluster_centers_))


@dataclass(eq=False, repr=False, kw_only=True)
class LstmHead(TrainedHead):
    """A linear classifier on an LSTM's mean output."""

    units: int = 128
    layers: int = 1

    max_grad_norm = 5.0

    def _layers(self, channels: int, classes: int) -> tuple[nn.Module, nn.Module]:
        readout = nn.Sequential(nn.Dropout(self.dropout), nn.Linear(self.units, classes))
        return MeanLstm(channels, self.units, self.setting("layers")), readout


@dataclass(eq=False, repr=False, kw_only=True)
class FilterFamilyHead(TrainedHead):
    gaussians: int = 3
    hidden: int = AUTO

    constraints: ClassVar[Constraints] = {
        "gaussians": Integer(1, 64),
        "levels": Integer(1, 8),
        "filters": Integer(1, 255),
        "refinements": Integer(1, 64),
    }
    max_grad_norm = 10.0

    def _make_readout(self, in_features: int, activation: nn.Module, classes: int) -> nn.Module:
        hidden = self.setting("hidden")
        first, last = nn.Linear(in_features, hidden), nn.Linear(hidden, classes)
        return nn.Sequential(first, activation, nn.Dropout(self.dropout), last)


@dataclass(eq=False, repr=False, kw_only=True)
class FiltersHead(FilterFamilyHead):
    """A temporal pyramid of Gaussian attention filters with learned positions."""

    levels: int = 4

    def _layers(self, channels: int, classes: int) -> tuple[nn.Module, nn.Module]:
        filters = AttentionFilters(channels, self.levels, self.gaussians)
        return filters, self._make_readout(filters.out_features, nn.LeakyReLU(), classes)


@dataclass(eq=False, repr=False, kw_only=True)
class FiltersLstmHead(FilterFamilyHead):
    """Gaussian attention filters that an LSTM repositions for each clip, `refinements` times."""

    filters: int = 3
    units: int = 128
    refinements: int = 8

    def _layers(self, channels: int, classes: int) -> tuple[nn.Module, nn.Module]:
        filters = LstmFilters(channels, self.filters, self.gaussians, self.units, self.refinements)
        return filters, self._make_readout(self.units, nn.ReLU(), classes)
