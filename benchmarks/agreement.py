"""Compares the built-in transformers backbones with transformers' processor and forward pass.

python -m benchmarks.agreement [xclip] [siglip2] [vjepa2]
"""

import sys

import numpy as np
import torch
import transformers
from torch.nn import functional as F

import vidrift
from benchmarks.measure import DATA_DIRECTORY
from vidrift.backbones import find_backbone, load_backbone
from vidrift.backbones.hub import Repository
from vidrift.extraction import make_recipe
from vidrift.video import frame_picture

FRAME_COUNTS = {"xclip": 8, "siglip2": 2, "vjepa2": 4}
PROCESSORS = {
    "xclip": "VideoMAEImageProcessor",
    "siglip2": "AutoImageProcessor",
    "vjepa2": "AutoVideoProcessor",
}


@torch.no_grad()
def compute_min_cosine(name: str, frames: list[np.ndarray]) -> float:
    """Also check that the built-in constants are those that the repository's processor has."""
    spec = find_backbone(name)
    published = find_backbone(f"hf:{spec.weights}")
    assert (spec.size, spec.transform) == (published.size, published.transform), published
    length = len(frames) if spec.takes_segments else None
    backbone = load_backbone(make_recipe(backbone=name, resize="crop", segment_length=length))
    pixels = torch.from_numpy(np.stack([frame_picture(rgb, backbone.framing) for rgb in frames]))
    actual = backbone(pixels[None])[0] if spec.takes_segments else backbone(pixels)

    directory = Repository.parse(spec.weights).download_model()
    processor = getattr(transformers, PROCESSORS[name]).from_pretrained(directory)
    model = transformers.AutoModel.from_pretrained(directory, use_kernels=False)
    inputs = processor([frames] if spec.takes_segments else frames, return_tensors="pt")
    if name == "xclip":
        output = model.get_video_features(**inputs)
        by_frame = model.visual_projection(model.vision_model.post_layernorm(output[0][:, 0]))
        expected = torch.cat([output.pooler_output.expand_as(by_frame), by_frame])
        actual = torch.cat(actual.chunk(2, dim=1))
    elif name == "siglip2":
        expected = model.get_image_features(**inputs).pooler_output
    else:
        expected = model.get_vision_features(**inputs)[0].unflatten(0, (len(actual), -1)).mean(1)
    return float(F.cosine_similarity(actual, expected).min())


if __name__ == "__main__":
    video = min((DATA_DIRECTORY / "workouts").glob("*/*.avi"))
    for name in sys.argv[1:] or FRAME_COUNTS:
        frames = [rgb for _, rgb in vidrift.read_frames(video, frames=FRAME_COUNTS[name])]
        print(f"{name}: minimum cosine {compute_min_cosine(name, frames):.6f}", flush=True)
