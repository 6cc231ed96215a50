"""X-CLIP joined with DINOv2-S, which is stronger on footage that is unlike Kinetics."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidrift.backbones import transformers_models
from vidrift.backbones.spec import BackboneSpec
from vidrift.backbones.timm_models import TimmTrunk, create_model
from vidrift.backbones.transformers_trunks import normalize_magnitude
from vidrift.backbones.weights import load_state, read_weights
from vidrift.recipe import Recipe

XCLIP_PATCH_SIZE, DINOV2_PATCH_SIZE = 32, 14
EXTRA_PATCHES_PER_SIDE = 2  # DINOv2 then costs about 40% of X-CLIP


class JoinedTrunk(nn.Module):
    """(batch, 3, T, size, size) -> (batch, DINOv2's channels + X-CLIP's, T, h, w)."""

    is_traceable = False

    def __init__(self, video_trunk: nn.Module, image_trunk: nn.Module, image_size: int) -> None:
        super().__init__()
        self.image_trunk, self.video_trunk, self.image_size = image_trunk, video_trunk, image_size

    def forward(self, pixels: Tensor) -> Tensor:
        video = self.video_trunk(pixels)
        frames = pixels.transpose(1, 2).flatten(0, 1)
        resized = F.interpolate(frames.float(), self.image_size, mode="bilinear")
        image = normalize_magnitude(self.image_trunk(resized.to(pixels.dtype)))
        if image.ndim == 2:
            image = image[..., None, None]
        else:
            image = F.interpolate(image, video.shape[-2:], mode="bilinear")
        return torch.cat([image.unflatten(0, (-1, pixels.shape[2])).transpose(1, 2), video], 1)


def load_trunk(spec: BackboneSpec, recipe: Recipe, weights_file: Path | None) -> nn.Module:
    video_trunk = transformers_models.load_pretrained_trunk(spec, recipe)
    size = DINOV2_PATCH_SIZE * (recipe.size // XCLIP_PATCH_SIZE + EXTRA_PATCHES_PER_SIDE)
    # DINOv2 has X-CLIP's normalization constants.
    weights = recipe.second_weights or str(spec.second_weights)
    model = create_model(weights, weights_file is None, size)
    image_trunk = TimmTrunk(model, len(model.blocks) - 1 if recipe.grid > 1 else None)
    trunk = JoinedTrunk(video_trunk, image_trunk, size)
    if weights_file:
        load_state(trunk, read_weights(weights_file), weights_file, recipe.backbone)
    return trunk
