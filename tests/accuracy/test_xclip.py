"""X-CLIP with its published weights, which are a download of 0.8 GB."""

import os

import numpy as np
import pytest
import torch

import vidrift
from benchmarks.agreement import compute_min_cosine
from vidrift.backbones import load_backbone
from vidrift.extraction import make_recipe

pytestmark = pytest.mark.skipif(
    not os.environ.get("VIDRIFT_TEST_EVERYTHING"), reason="downloads X-CLIP"
)


def test_features_match_transformers_and_class_names_label_real_clips(shared_data):
    classes = ["PushUps", "TrampolineJumping"]
    videos = [min((shared_data / "workouts" / name).iterdir()) for name in classes]
    frames = [rgb for _, rgb in vidrift.read_frames(videos[0], frames=8)]
    assert compute_min_cosine("xclip", frames) > 0.999

    backbone = load_backbone(make_recipe(preset="balanced"))
    segments = [
        [rgb for _, rgb in vidrift.read_frames(video, frames=8, framing=backbone.framing)]
        for video in videos
    ]
    with torch.no_grad():
        steps = backbone(torch.from_numpy(np.array(segments))).numpy()
    assert steps.shape == (2, 8, 384 + 1024)
    model = vidrift.load_model(f"zero-shot:{','.join(classes)}", cache=os.devnull)
    assert model.probabilities(steps[..., 384:]).argmax(1).tolist() == [0, 1]
