import pytest
from torch import nn

from tests.synthetic import write_noise_video
from vidrift.backbones.backbone import Backbone
from vidrift.backbones.optimization import workers


@pytest.fixture
def videos(tmp_path):
    """Two classes of three two-second clips."""
    for index in range(6):
        write_noise_video(tmp_path / "videos" / "ab"[index % 2] / f"{index}.mp4", seed=index)
    return tmp_path / "videos"


@pytest.fixture
def mock_backbone(monkeypatch):
    """For any recipe, a frame's feature is its mean color, and no weights are loaded."""
    monkeypatch.setattr(workers, "read_graph", lambda recipe: None)
    monkeypatch.setattr(
        workers, "load_backbone", lambda recipe, _: Backbone(nn.AvgPool2d(2), recipe)
    )
