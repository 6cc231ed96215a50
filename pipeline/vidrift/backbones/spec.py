"""The description of a backbone that is available without loading it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from vidrift.recipe import InputTransform, Recipe


class BackboneSpec(NamedTuple):
    """`loader` names a function of (spec, recipe, weights file or None) that returns the trunk."""

    loader: str  # "MODULE:FUNCTION" within this package, imported on first use
    weights: str | None  # the name of the published weights, if there are any
    takes_segments: bool = False
    size: int = 224
    segment_length: int = 8  # the default if `takes_segments`
    transform: InputTransform = InputTransform()
    frames_per_step: int | None = None  # set if the trunk returns several steps per segment
    fps: float | None = None  # the default of such a trunk
    has_text_encoder: bool = False  # if so, the last channels of a step are comparable with text
    build_module: Callable[[], Any] | None = None  # set for a custom backbone
    second_weights: str | None = None  # "NAME@REVISION" of a second network, from timm
    has_fixed_size: bool = False  # another size runs, but with wrong token positions
    processor_error: float = 0.0  # between `transform` and the model's processor, in 8-bit levels

    @property
    def format_1_transform(self) -> InputTransform:
        """The constants of a recipe that stores none."""
        return replace(self.transform, crop_mode="center")

    def resolve_transform(self, recipe: Recipe) -> Recipe:
        """Return `recipe` with `format_1_transform` if it stores no transform."""
        return replace(recipe, transform=recipe.transform or self.format_1_transform)
