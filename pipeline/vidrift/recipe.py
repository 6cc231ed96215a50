"""The parameters that determine feature values. Their digest identifies a cache."""

import hashlib
import json
import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from vidrift.errors import VidriftError, check_choice, check_number
from vidrift.schema import get_field, get_list

# Incremented whenever a backbone's input pixels change; recipes of earlier versions keep theirs.
# Version 2 scales large frames inside the colour conversion, and high-depth input by its range.
PREPROCESSING_VERSION = 2
DEFAULT_FPS = 5.0
DEFAULT_SEGMENT_LENGTH = 8
# The largest int8 weight of a convolution. Without VNNI, pairs of products are summed in 16 bits,
# which larger weights overflow, so only this value gives the same features on every processor.
INT8_LEVELS = 63
IMPORTED = "imported"  # the backbone of features imported from .npy files
WEIGHTS_FILE_PREFIX = "sha256:"
RESIZE_MODES = ("crop", "squash", "pad")
FOCUS_MODES = ("none", "motion")
SAMPLING_MODES = ("fps", "every", "frames", "segments")
# timm's `crop_mode`, and "center" with its offset rounded down, as in transformers.
CROP_MODES = ("center", "squash", "border", "center-floor")
INTERPOLATIONS = ("nearest", "box", "bilinear", "hamming", "bicubic", "lanczos")

Box = tuple[int, int, int, int]  # x, y, width, height, in pixels of the upright display frame
Span = tuple[float, float]  # [low, high) in step positions; high may be inf


@dataclass(frozen=True)
class Sampling:
    """Selects the frames of each step: a segment of `length` frames, `stride` apart.

    If `segment_steps` exceeds 1, that many consecutive steps share one segment, whose frames are
    evenly spaced over those steps. The backbone then returns one output for each of them.
    """

    mode: Literal["fps", "every", "frames", "segments"] = "fps"
    amount: float = DEFAULT_FPS
    length: int = 1
    stride: int = 1
    segment_steps: int = 1

    def __post_init__(self) -> None:
        check_choice("sampling mode", self.mode, SAMPLING_MODES)
        if self.mode == "fps":
            check_number("`fps`", self.amount, 0.001, 1000)
        else:
            check_number(f"`{self.mode}`", self.amount, 1, 100_000, integer=True)
        check_number("`segment_length`", self.length, 1, 256, integer=True)
        check_number("`segment_stride`", self.stride, 1, 256, integer=True)
        check_number("segment_steps", self.segment_steps, 1, self.length, integer=True)
        if self.mode == "segments":  # each of these is one step
            object.__setattr__(self, "segment_steps", 1)
        # fps=5 and fps=5.0 must give one digest.
        object.__setattr__(self, "amount", (float if self.mode == "fps" else int)(self.amount))

    @classmethod
    def from_options(
        cls,
        fps: float | None = None,
        every: int | None = None,
        frames: int | None = None,
        segments: int | None = None,
        segment_length: int | None = None,
        segment_stride: int = 1,
    ) -> Self:
        amounts = zip(SAMPLING_MODES, (fps, every, frames, segments), strict=True)
        selected: list[Any] = [(mode, amount) for mode, amount in amounts if amount is not None]
        if len(selected) > 1:
            names = " and ".join(f"`{mode}`" for mode, _ in selected)
            raise VidriftError(f"{names} are mutually exclusive. Pass only one.")
        selected.append(("fps", DEFAULT_FPS))
        mode, amount = selected[0]
        if segment_length is None:
            segment_length = DEFAULT_SEGMENT_LENGTH if mode == "segments" else 1
        if segment_length == 1 and segment_stride != 1:
            raise VidriftError("`segment_stride` requires `segments` or `segment_length`.")
        return cls(mode, amount, segment_length, segment_stride)

    @property
    def is_on_grid(self) -> bool:
        """Whether steps lie on one time grid per video, so that an interval is a slice of it."""
        return self.mode in ("fps", "every")

    @property
    def frames_per_step(self) -> int:
        return self.length // self.segment_steps

    @property
    def frame_sampling(self) -> "Sampling":
        """The sampling of the frames that shared segments consist of, `frames_per_step` a step."""
        count = self.frames_per_step
        if self.mode == "every":
            return Sampling("every", self.amount, count, max(int(self.amount) // count, 1))
        return Sampling(self.mode, self.amount * count)

    def __str__(self) -> str:
        """The keyword arguments that select this sampling, in backticks."""
        text = f"{self.mode}={self.amount:g}"
        if self.length > 1 or self.mode == "segments":
            text += f", segment_length={self.length}"
        return f"`{text}, segment_stride={self.stride}`" if self.stride > 1 else f"`{text}`"

    def to_json(self) -> dict[str, Any]:
        stored = {
            "mode": self.mode,
            "amount": self.amount,
            "length": self.length,
            "stride": self.stride,
        }
        return stored | ({"segment_steps": self.segment_steps} if self.segment_steps > 1 else {})

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        return cls(
            mode=get_field(stored, "mode", str),
            amount=get_field(stored, "amount", float),
            length=get_field(stored, "length", int),
            stride=get_field(stored, "stride", int),
            segment_steps=get_field(stored, "segment_steps", int, optional=True) or 1,
        )


@dataclass(frozen=True)
class InputTransform:
    """The preprocessing constants of a backbone's weights. The defaults are ImageNet's."""

    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # of pixels scaled to 0..1
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    crop_fraction: float = 0.875  # like `crop_mode`, used only with resize="crop"
    interpolation: str = "bilinear"
    crop_mode: str = "center"
    is_bgr: bool = False  # the channels are reversed before `mean` and `std` apply

    def __post_init__(self) -> None:
        for mean, std in zip(self.mean, self.std, strict=True):
            check_number("mean", mean, -10, 10)
            check_number("std", std, 1e-6, 255)
        check_number("crop_fraction", self.crop_fraction, 0.1, 2)
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        check_choice("crop_mode", self.crop_mode, CROP_MODES)

    def to_json(self) -> dict[str, Any]:
        # 1 and 1.0 must give one digest.
        stored = {
            "mean": [float(value) for value in self.mean],
            "std": [float(value) for value in self.std],
            "crop_fraction": float(self.crop_fraction),
            "interpolation": self.interpolation,
            "crop_mode": self.crop_mode,
        }
        return stored | ({"is_bgr": True} if self.is_bgr else {})

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        return cls(
            mean=get_list(stored, "mean", float, 3),
            std=get_list(stored, "std", float, 3),
            crop_fraction=get_field(stored, "crop_fraction", float),
            interpolation=get_field(stored, "interpolation", str),
            crop_mode=get_field(stored, "crop_mode", str),
            is_bgr=bool(get_field(stored, "is_bgr", bool, optional=True)),
        )


@dataclass(frozen=True)
class ReadOptions:
    """What a file does not determine about its frames. The defaults suit ordinary videos.

    Args:
        frame_rate: Frames per second of raw streams, TIFF stacks and image directories.
        image_pattern: A glob that selects the frames among a directory's images.
        intensity_range: The values of high-depth input that become 0 and 255. By default, each
            video's own range.
        is_legacy: Truncate high-depth input to 8 bits, as preprocessing version 1 does. It is not
            stored, since `Recipe.read_options` derives it.

    Example:
        >>> options = ReadOptions(frame_rate=30, image_pattern="img_*.jpg")
    """

    frame_rate: float | None = None
    image_pattern: str | None = None
    intensity_range: Span | None = None
    is_legacy: bool = False

    def __post_init__(self) -> None:
        # 30 and 30.0 must give one digest.
        if self.frame_rate is not None:
            check_number("`frame_rate`", self.frame_rate, 0.0001, 100_000)
            object.__setattr__(self, "frame_rate", float(self.frame_rate))
        if self.intensity_range is not None:
            object.__setattr__(self, "intensity_range", _parse_range(self.intensity_range))

    def to_json(self) -> dict[str, Any]:
        """Return the options that are set, which are keyword arguments of `read_frames` too."""
        stored = {
            "frame_rate": self.frame_rate,
            "image_pattern": self.image_pattern,
            "intensity_range": self.intensity_range and list(self.intensity_range),
        }
        return {key: value for key, value in stored.items() if value is not None}

    def format_arguments(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self.to_json())

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        return cls(
            frame_rate=get_field(stored, "frame_rate", float, optional=True),
            image_pattern=get_field(stored, "image_pattern", str, optional=True),
            intensity_range=get_list(stored, "intensity_range", float, 2, optional=True),
        )


def _parse_range(value: Any) -> Span:
    try:
        low, high = map(float, value.split(",") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        low = high = 0
    if not -math.inf < low < high < math.inf:
        raise VidriftError(f"`intensity_range` must be LOW,HIGH with LOW < HIGH, not {value!r}.")
    return low, high


@dataclass(frozen=True)
class Framing:
    """How a frame is resized to a backbone's square input.

    Args:
        size: The edge length of the output, in pixels.
        resize: "crop", "squash" or "pad".
        crop_share: With "crop", the shorter edge is first resized to size / crop_share, as in timm.
        interpolation: One of INTERPOLATIONS.
        crop_mode: How "crop" scales the frame: one of CROP_MODES.
        border_color: The RGB padding of crop_mode="border".
        preprocessing: The recipe's preprocessing version.
        focus: One of FOCUS_MODES. With "motion", the frame is first cropped to its subject, which
            depends on other frames. So `read_frames` applies it, and `frame_picture` does not.

    Example:
        >>> vidrift.video.frame_picture(np.zeros((90, 160, 3), np.uint8), Framing(64)).shape
        (64, 64, 3)
    """

    size: int = 224
    resize: str = "crop"
    crop_share: float = 1.0
    interpolation: str = "bilinear"
    crop_mode: str = "center"
    border_color: tuple[int, ...] = (0, 0, 0)
    preprocessing: int = PREPROCESSING_VERSION
    focus: str = "none"

    @property
    def has_focus(self) -> bool:
        return self.focus != "none"


@dataclass(frozen=True)
class Recipe:
    """The field defaults are part of imported features' digests. `make_recipe` has extract's."""

    backbone: str  # a registry name or a timm architecture
    weights: str  # "resnet50.tv_in1k", "ORG/NAME@REVISION", or "sha256:..." of a weights file
    layer: str | None = None  # None is the backbone's default layer
    sampling: Sampling = field(default_factory=Sampling)
    size: int = 224
    resize: str = "crop"
    grid: int = 1
    mirror: bool = False  # average each frame's features with its mirror image's
    int8: bool = False
    preprocessing: int = 1
    transform: InputTransform | None = None  # None in format 1, and for imported features
    reading: ReadOptions = field(default_factory=ReadOptions)
    int8_levels: int | None = None  # None with `int8`: 127 on processors with VNNI, otherwise 63
    second_weights: str | None = None  # the published weights of a backbone's second network
    focus: str = "none"

    def __post_init__(self) -> None:
        check_number("`size`", self.size, 32, 1024, integer=True)
        check_number("`grid`", self.grid, 1, 32, integer=True)
        check_choice("`resize`", self.resize, RESIZE_MODES)
        check_choice("`focus`", self.focus, FOCUS_MODES)
        if self.int8_levels is not None:
            check_number("int8_levels", self.int8_levels, 1, 127, integer=True)

    def __str__(self) -> str:
        """The arguments of `extract` that select this recipe, in backticks."""
        sampling = str(self.sampling).strip("`")
        if self.backbone == IMPORTED:
            return f"`vidrift.import_features({sampling})`"
        arguments = {
            f"backbone={self.backbone!r}, {sampling}, resize={self.resize!r}": True,
            f"size={self.size}": True,
            f"weights={self.weights[:19]!r}": self.weights.startswith(WEIGHTS_FILE_PREFIX),
            f"layer={self.layer!r}": self.layer is not None,
            f"grid={self.grid}": self.grid > 1,
            f"focus={self.focus!r}": self.has_focus,
            "mirror=True": self.mirror,
            "precision='int8'": self.int8,
        } | {self.reading.format_arguments(): self.reading != ReadOptions()}
        return f"`{', '.join(text for text, is_set in arguments.items() if is_set)}`"

    @property
    def has_focus(self) -> bool:
        return self.focus != "none"

    @property
    def read_options(self) -> ReadOptions:
        return replace(self.reading, is_legacy=self.preprocessing == 1)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()[:10]

    def is_equivalent(self, other: "Recipe") -> bool:
        """Return whether both recipes give the same features.

        A recipe without `second_weights` uses those that its backbone's spec pins.
        """
        if self.second_weights and other.second_weights:
            return self == other
        return replace(self, second_weights=None) == replace(other, second_weights=None)

    def to_json(self) -> dict[str, Any]:
        """Return the stored form. It defines the digest, so it must never change."""
        stored = {
            "backbone": self.backbone,
            "weights": self.weights,
            "layer": self.layer,
            "sampling": self.sampling.to_json(),
            "size": self.size,
            "resize": self.resize,
            "grid": self.grid,
            "mirror": self.mirror,
            "int8": self.int8,
            "preprocessing": self.preprocessing,
        }
        optional = {
            "reading": self.reading.to_json(),
            "transform": self.transform and self.transform.to_json(),
            "int8_levels": self.int8_levels,
            "second_weights": self.second_weights,
            "focus": self.has_focus and self.focus,
        }
        return stored | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        transform = get_field(stored, "transform", dict, optional=True)
        return cls(
            backbone=get_field(stored, "backbone", str),
            weights=get_field(stored, "weights", str),
            layer=get_field(stored, "layer", str, optional=True),
            sampling=Sampling.from_json(get_field(stored, "sampling", dict)),
            size=get_field(stored, "size", int),
            resize=get_field(stored, "resize", str),
            grid=get_field(stored, "grid", int),
            mirror=get_field(stored, "mirror", bool),
            int8=get_field(stored, "int8", bool),
            preprocessing=get_field(stored, "preprocessing", int),
            transform=None if transform is None else InputTransform.from_json(transform),
            reading=ReadOptions.from_json(get_field(stored, "reading", dict, optional=True) or {}),
            int8_levels=get_field(stored, "int8_levels", int, optional=True),
            second_weights=get_field(stored, "second_weights", str, optional=True),
            focus=get_field(stored, "focus", str, optional=True) or "none",
        )
