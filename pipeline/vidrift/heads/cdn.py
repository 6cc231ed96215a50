"""The Convolutional Drift Network with its paper's settings."""

from dataclasses import dataclass
from typing import ClassVar

from vidrift.heads.constraints import Constraints, Integer
from vidrift.heads.esn import EsnSoftmaxHead
from vidrift.recipe import Sampling


def get_cdn_sampling_warning(sampling: Sampling) -> str | None:
    if sampling == Sampling("every", 1):
        return None
    return f"The CDN paper reads every frame (`every=1`); this cache was made with {sampling}."


@dataclass(eq=False, repr=False, kw_only=True)
class CdnHead(EsnSoftmaxHead):
    """ReLU units, no leak, an unscaled spectral radius, raw features, 1,600 epochs of Adam.

    `length=160` zero-pads or truncates every clip to 160 steps, as the paper does on DogCentric.
    """

    activation: str = "relu"
    spectral_radius: float | None = None
    input_groups: int = 1
    bias: float = 1.0
    glorot: bool = True
    epochs: int = 1600
    learning_rate: float = 1e-3
    alpha: float = 0.0
    scale: bool = False
    class_weight: str | None = None
    length: int | None = None

    constraints: ClassVar[Constraints] = {"length": Integer(1, 100_000, also=(None,))}

    def get_sampling_warning(self, sampling: Sampling) -> str | None:
        return get_cdn_sampling_warning(sampling)
