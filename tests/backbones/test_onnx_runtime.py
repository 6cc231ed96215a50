"""Transformers run in ONNX Runtime, in fp32 and int8, from graphs that are stored once."""

import os

import pytest
import timm
import torch
from torch.nn import functional as F

from vidrift.backbones.backbone import Backbone
from vidrift.backbones.optimization import onnx_runtime, optimizer
from vidrift.recipe import Recipe


@pytest.mark.parametrize(("precision", "min_cosine"), [("fp32", 0.99999), ("int8", 0.99)])
def test_features_match_torch_and_the_graph_is_reused_unless_corrupt(
    tmp_path, monkeypatch, precision, min_cosine
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.setattr(optimizer, "MIN_ONNX_WEIGHTS", 0)
    torch.manual_seed(0)
    trunk = timm.models.VisionTransformer(32, 8, num_classes=0, embed_dim=64, depth=1, num_heads=2)
    backbone = Backbone(trunk, Recipe("tiny", "tiny", size=32, int8=precision == "int8")).eval()
    builder = optimizer.BackboneOptimizer(backbone)
    model = builder.build_onnx_model(precision)
    pixels = torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8)
    assert F.cosine_similarity(model(pixels), backbone(pixels)).min() > min_cosine
    torch.testing.assert_close(model(pixels[1:2]), model(pixels)[1:2])
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"

    def raise_error(_):
        raise LookupError

    monkeypatch.setattr(onnx_runtime, "export_backbone", raise_error)
    assert torch.equal(builder.build_onnx_model(precision)(pixels), model(pixels))
    (path,) = (tmp_path / "vidrift").iterdir()
    assert onnx_runtime.read_graph(backbone.recipe) == path.read_bytes()
    path.write_bytes(path.read_bytes()[:-64] + bytes(64))
    assert onnx_runtime.read_graph(backbone.recipe) is None
