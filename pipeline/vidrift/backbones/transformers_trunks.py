"""Adapts transformers' encoders to the trunk interface of `Backbone`.

Every trunk takes normalized pixels and returns one tensor. If the model has a text encoder, the
last channels are the embedding that is comparable with text. Text encoders are not retained.
`compute_both_embeddings` returns one (batch, C) embedding by the trunk and by the model's own
forward pass, for a trunk without a grid.
"""

import inspect
import math
from typing import Any

import torch
from torch import Tensor, nn

from vidrift.backbones.spec import BackboneSpec
from vidrift.recipe import Recipe


def _to_feature_map(tokens: Tensor, grid_size: int) -> Tensor:
    """(batch, prefix tokens + grid_size², C) -> (batch, C, grid_size, grid_size)."""
    return tokens[:, -grid_size * grid_size :].transpose(1, 2).unflatten(2, (grid_size, grid_size))


def _append_embedding(features: Tensor, embedding: Tensor) -> Tensor:
    """Concatenate (batch, D[, T]) to (batch, C, [T,] h, w), repeated at every position."""
    embedding = embedding.reshape(*embedding.shape, *[1] * (features.ndim - embedding.ndim))
    return torch.cat([features, embedding.expand(-1, -1, *features.shape[2:])], 1)


def normalize_magnitude(features: Tensor) -> Tensor:
    """Scale (batch, C, ...) to a root mean square of 1 over C, to balance joined features."""
    return nn.functional.normalize(features.float(), dim=1) * features.shape[1] ** 0.5


class _Trunk(nn.Module):
    is_traceable = False

    def __init__(self, encoder: Any, recipe: Recipe, spec: BackboneSpec) -> None:
        super().__init__()
        self.encoder, self.keeps_grid = encoder, recipe.grid > 1
        config = encoder.config
        patch_size = getattr(config, "patch_size", None) or getattr(config, "tubelet_size", None)
        patch_size = patch_size[-1] if isinstance(patch_size, list | tuple) else patch_size
        self.grid_size = recipe.size // (patch_size or 1)  # of the grid of tokens
        parameters = inspect.signature(encoder.forward).parameters
        is_resized = recipe.size != getattr(config, "image_size", spec.size)
        should_interpolate = is_resized and "interpolate_pos_encoding" in parameters
        self.options = {"interpolate_pos_encoding": True} if should_interpolate else {}


class ImageTrunk(_Trunk):
    """(batch, 3, size, size) -> the pooled output (batch, C), or a map (batch, C, h, w)."""

    def __init__(self, model: Any, recipe: Recipe, spec: BackboneSpec) -> None:
        super().__init__(getattr(model, "vision_model", model), recipe, spec)
        self.projection = getattr(model, "visual_projection", nn.Identity())
        self.has_text_encoder = spec.has_text_encoder

    def forward(self, pixels: Tensor) -> Tensor:
        features, pooled = self._split_output(self.encoder(pixel_values=pixels, **self.options))
        embedding = self.projection(pooled)
        if not self.keeps_grid:
            return embedding
        return _append_embedding(features, embedding) if self.has_text_encoder else features

    def compute_both_embeddings(self, model: Any, pixels: Tensor) -> tuple[Tensor, Tensor]:
        output = getattr(model, "get_image_features", model)(pixel_values=pixels)
        return self(pixels), self._split_output(output)[1]

    def _split_output(self, output: Any) -> tuple[Tensor, Tensor]:
        """Return the feature map (batch, C, h, w) and the pooled output (batch, C)."""
        hidden = output.last_hidden_state
        pooled = getattr(output, "pooler_output", None)
        # A hierarchical model merges patches, so it has fewer tokens than its patch size implies.
        grid_size = min(self.grid_size, math.isqrt(hidden.shape[1]))
        features = hidden if hidden.ndim == 4 else _to_feature_map(hidden, grid_size)
        if pooled is None:
            has_class_token = hidden.ndim == 3 and hidden.shape[1] > grid_size * grid_size
            pooled = hidden[:, 0] if has_class_token else features.mean((2, 3))
        return features, pooled.flatten(1)


class XClipTrunk(_Trunk):
    """(batch, 3, T, size, size) -> (batch, C, T, h, w).

    The channels are the patch tokens if there is a grid, the segment's embedding, and the frame's
    embedding, which matches text better than the segment's.
    """

    def __init__(self, model: Any, recipe: Recipe, spec: BackboneSpec) -> None:
        super().__init__(model.vision_model, recipe, spec)
        self.projection, self.temporal_encoder = model.visual_projection, model.mit

    def forward(self, pixels: Tensor) -> Tensor:
        frame_axes = (pixels.shape[0], pixels.shape[2])
        output = self.encoder(pixel_values=pixels.transpose(1, 2).flatten(0, 1), **self.options)
        frame_embeddings = self.projection(output.pooler_output)
        embedding = self.temporal_encoder(frame_embeddings.unflatten(0, frame_axes)).pooler_output
        by_frame = normalize_magnitude(frame_embeddings).unflatten(0, frame_axes).transpose(1, 2)
        by_segment = normalize_magnitude(embedding)[..., None].expand_as(by_frame)
        embeddings = torch.cat([by_segment, by_frame], 1)
        if not self.keeps_grid:
            return embeddings[..., None, None]
        tokens = _to_feature_map(
            self.encoder.post_layernorm(output.last_hidden_state), self.grid_size
        )
        return _append_embedding(tokens.unflatten(0, frame_axes).transpose(1, 2), embeddings)

    def compute_both_embeddings(self, model: Any, pixels: Tensor) -> tuple[Tensor, Tensor]:
        output = model.get_video_features(pixel_values=pixels.transpose(1, 2), **self.options)
        expected = output.pooler_output
        return self(pixels)[:, : expected.shape[1], 0, 0, 0], expected


class VideoTrunk(_Trunk):
    """(batch, 3, frames, size, size) -> the tokens of each tubelet, (batch, C, T, h, w).

    A model's class token, which describes the segment, is appended to the channels.
    """

    def __init__(self, model: Any, recipe: Recipe, spec: BackboneSpec) -> None:
        model_type = model.config.model_type
        super().__init__(model.encoder if model_type == "vjepa2" else model, recipe, spec)
        self.step_count = recipe.sampling.length // (spec.frames_per_step or 1)
        self.is_time_last = model_type == "timesformer"  # its tokens are ordered (h, w, T)

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.encoder(pixels.transpose(1, 2), **self.options)
        return self._arrange_tokens(output.last_hidden_state)

    def _arrange_tokens(self, hidden: Tensor) -> Tensor:
        token_count = self.step_count * self.grid_size**2
        tokens = hidden[:, -token_count:].transpose(1, 2)
        if self.is_time_last:
            features = tokens.unflatten(2, (self.grid_size, self.grid_size, -1)).movedim(-1, 2)
        else:
            features = tokens.unflatten(2, (-1, self.grid_size, self.grid_size))
        if not self.keeps_grid:
            features = features.mean((3, 4), keepdim=True)
        has_class_token = hidden.shape[1] > token_count
        return _append_embedding(features, hidden[:, 0]) if has_class_token else features

    def compute_both_embeddings(self, model: Any, pixels: Tensor) -> tuple[Tensor, Tensor]:
        hidden = model(pixels.transpose(1, 2)).last_hidden_state
        class_token_count = int(model.config.model_type in ("vivit", "timesformer"))
        expected = hidden[:, class_token_count:].mean(1)
        features = self._arrange_tokens(hidden) if self.encoder is model else self(pixels)
        return features[:, : expected.shape[1]].mean((2, 3, 4)), expected


VIDEO_TRUNKS: dict[str, type[XClipTrunk | VideoTrunk]] = {
    "xclip": XClipTrunk,
    **dict.fromkeys(("vjepa2", "videomae", "vivit", "timesformer"), VideoTrunk),
}
