"""torchvision's video models, with their Kinetics-400 weights."""

from collections import OrderedDict
from pathlib import Path
from typing import Any

from torch import hub, nn
from torchvision.models import get_model, get_model_weights, video
from torchvision.ops import Permute

from vidrift.backbones.segment_models import truncate_at_layer
from vidrift.backbones.spec import BackboneSpec
from vidrift.backbones.weights import load_state, read_weights
from vidrift.errors import VidriftError, check_number
from vidrift.recipe import Recipe

S3D_MIN_FRAMES = 5  # its last temporal pooling has no padding


def load_trunk(spec: BackboneSpec, recipe: Recipe, weights_file: Path | None) -> nn.Module:
    model = get_model(recipe.backbone, weights=None)
    trunk = _build_trunk(model, spec, recipe)
    for classifier in {"fc", "classifier", "head"} & dict(model.named_children()).keys():
        setattr(model, classifier, nn.Identity())
    weights_file = weights_file or _download_weights(recipe.backbone, str(spec.weights))
    load_state(model, read_weights(weights_file), weights_file, recipe.backbone)
    return trunk


def _download_weights(name: str, version: str) -> Path:
    """Download into torchvision's cache. Its loader cannot safely open legacy checkpoints."""
    url = get_model_weights(name)[version].url
    path = Path(hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            hub.download_url_to_file(url, str(path), hash_prefix=path.stem.rpartition("-")[2])
    except Exception as error:  # urllib and the hash check raise different types
        raise VidriftError(
            f"Cannot download the weights of {name}: {error}. Check the connection, or download "
            f"{url} elsewhere and pass the file as `weights`."
        ) from error
    return path


def _build_trunk(model: Any, spec: BackboneSpec, recipe: Recipe) -> nn.Module:
    """Return the model up to its last feature map, with torchvision's layer names."""
    if recipe.layer is not None and not isinstance(model, video.VideoResNet):
        raise VidriftError(f"`backbone={recipe.backbone!r}` takes no `layer`. Omit it.")
    if isinstance(model, video.MViT):  # its position embeddings fix the input shape
        if (recipe.sampling.length, recipe.size, recipe.grid) != (
            spec.segment_length,
            spec.size,
            1,
        ):
            raise VidriftError(
                f"`backbone={recipe.backbone!r}` requires `segment_length={spec.segment_length}, "
                f"size={spec.size}, grid=1`, not {recipe.sampling.length}, {recipe.size} and "
                f"{recipe.grid}."
            )
        return model
    children = OrderedDict(model.named_children())
    trunk = nn.Sequential(children)[: list(children).index("avgpool")]
    if isinstance(model, video.VideoResNet):
        for module in model.modules():
            if isinstance(module, nn.Conv3d):
                # Its subclasses differ only in their constructors, and would not be fused.
                module.__class__ = nn.Conv3d
    elif isinstance(model, video.S3D):
        check_number("`segment_length` of s3d", recipe.sampling.length, S3D_MIN_FRAMES)
    else:
        trunk.add_module("channels_first", Permute([0, 4, 1, 2, 3]))
    return truncate_at_layer(trunk, recipe, "layer")
