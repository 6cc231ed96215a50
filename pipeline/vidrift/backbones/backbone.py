"""A pretrained network with its input normalization and output pooling."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidrift.errors import VidriftError
from vidrift.recipe import PREPROCESSING_VERSION, Framing, InputTransform, Recipe


class Backbone(nn.Module):
    """Maps each input, which is a frame or, if `takes_segments`, a segment, to its features.

    `trunk` maps normalized (batch, 3, [frames,] size, size) pixels to vectors (batch, C) or to
    feature maps (batch, C, [T,] h, w). Its state dict is what a weights file contains.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, trunk: nn.Module, recipe: Recipe, takes_segments: bool = False) -> None:
        super().__init__()
        if recipe.preprocessing not in range(1, PREPROCESSING_VERSION + 1):
            raise VidriftError(
                f"The model was trained with preprocessing version {recipe.preprocessing}, not "
                f"{PREPROCESSING_VERSION}, so it can label only cached clips. To label videos, "
                "extract and train again."
            )
        self.trunk, self.recipe, self.takes_segments = trunk, recipe, takes_segments
        self.trunk_dtype = torch.float32
        self.transform = transform = recipe.transform or InputTransform()
        self.register_buffer("mean", 255 * torch.tensor(transform.mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(transform.std), persistent=False)
        frame_axis = (recipe.sampling.length,) if takes_segments else ()
        self.input_shape = (*frame_axis, recipe.size, recipe.size, 3)
        self.framing = Framing(
            recipe.size,
            recipe.resize,
            transform.crop_fraction,
            transform.interpolation,
            transform.crop_mode,
            border_color=tuple(round(255 * min(max(value, 0), 1)) for value in transform.mean),
            preprocessing=recipe.preprocessing,
            focus=recipe.focus,
        )

    def forward(self, pixels: Tensor) -> Tensor:
        """(batch, *input_shape) in 0..255 -> (batch, C) or (batch, C, grid, grid).

        If steps share a segment, the output has an axis of `segment_steps` after the batch.
        """
        # Moving the color axis keeps the channels-last layout, in which convolutions are fastest.
        inputs = self.normalize_pixels(pixels).to(self.trunk_dtype).movedim(-1, 1)
        features = self._pool_output(self._run_trunk(inputs))
        if self.recipe.mirror:
            mirrored = self._pool_output(self._run_trunk(inputs.flip(-1)))
            features = (features + (mirrored.flip(-1) if self.recipe.grid > 1 else mirrored)) / 2
        return features

    def normalize_pixels(self, pixels: Tensor) -> Tensor:
        # Operates on flattened rows, because torch does not vectorize an axis of length 3.
        width = pixels.shape[-2]
        if self.transform.is_bgr:
            pixels = pixels.flip(-1)
        rows = pixels.flatten(-2).to(self.mean.dtype, copy=True)
        rows.sub_(self.mean.repeat(width)).div_(self.std.repeat(width))
        return rows.unflatten(-1, (width, 3))

    def _run_trunk(self, inputs: Tensor) -> Tensor:
        if self.trunk_dtype == torch.float32:
            return self.trunk(inputs)
        with torch.autocast(inputs.device.type, self.trunk_dtype):
            return self.trunk(inputs)

    def _pool_output(self, output: Tensor) -> Tensor:
        features, step_count = output.float(), self.recipe.sampling.segment_steps
        if step_count > 1:
            by_step = self._pool_space(features.transpose(1, 2).flatten(0, 1))
            return by_step.unflatten(0, (-1, step_count))
        return self._pool_space(features.mean(2) if features.ndim == 5 else features)

    def _pool_space(self, features: Tensor) -> Tensor:
        grid = self.recipe.grid
        if grid == 1:
            return features.mean((2, 3)) if features.ndim == 4 else features
        height, width = features.shape[2:] or (1, 1)
        if grid > min(height, width):
            raise VidriftError(
                f"`grid={grid}` exceeds the {height}x{width} feature map of "
                f"{self.recipe.backbone}. Use a smaller `grid` or a larger `size`."
            )
        return F.adaptive_avg_pool2d(features, grid)
