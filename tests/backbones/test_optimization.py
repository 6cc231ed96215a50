import os
import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import vidrift
from tests.synthetic import RECIPE, compute_cosines
from vidrift import hardware
from vidrift.backbones import load_backbone
from vidrift.backbones.calibration_images import make_calibration_images
from vidrift.backbones.optimization import fusion, onnx_runtime
from vidrift.backbones.optimization.fusion import FusedConv
from vidrift.backbones.optimization.int8 import Int8Conv
from vidrift.backbones.optimization.optimizer import CPU, BackboneOptimizer
from vidrift.backbones.optimization.workers import BackboneRunner, CudaModel
from vidrift.extraction import make_recipe

needs_onednn = pytest.mark.skipif(not hardware.has_onednn(), reason="needs an x86 processor")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(scope="module")
def optimizer():
    return BackboneOptimizer(load_backbone(replace(RECIPE, size=64)))


@pytest.fixture
def remove_private_operators(monkeypatch):
    """Return a function that simulates a torch release without the oneDNN operators."""

    def remove_operators():
        for namespace in ("mkldnn", "onednn", "quantized"):
            monkeypatch.setattr(torch.ops, namespace, object())
        hardware.has_onednn.cache_clear()

    yield remove_operators
    hardware.has_onednn.cache_clear()


@needs_onednn
@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_every_convolution_of_a_resnet_is_fused(optimizer, precision):
    module_types = [type(m) for m in optimizer.build_float_model(CPU, precision).modules()]
    assert module_types.count(FusedConv) == module_types.count(torch.nn.Conv2d) == 20
    assert torch.nn.BatchNorm2d not in module_types


@needs_onednn
@pytest.mark.usefixtures("skip_onnx_export")
def test_int8_matches_fp32_on_real_video_and_stores_its_ranges(shared_data, tmp_path):
    source = shared_data / "surveillance"
    fp32 = vidrift.extract(source, tmp_path, frames=2, precision="fp32")
    int8 = vidrift.extract(source, tmp_path, frames=2, precision="int8")
    assert int8.path != fp32.path
    assert np.mean([compute_cosines(int8[name], fp32[name]) for name in fp32]) > 0.99
    assert (int8.directory.backbone / "int8.json").exists()


@needs_onednn
@pytest.mark.skipif(not hardware.has_cpu_instructions("avx512_vnni"), reason="nothing to disable")
def test_float_and_int8_models_work_without_bf16_and_vnni():
    script = (
        "from tests.synthetic import RECIPE; from vidrift.backbones import load_backbone; "
        "from vidrift.backbones.optimization.optimizer import CPU, BackboneOptimizer; "
        "o = BackboneOptimizer(load_backbone(RECIPE)); o.build_int8_model(o.calibrate_int8()); "
        "print(o.build_float_model(CPU, 'auto').trunk_dtype)"
    )
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert output.strip() == b"torch.float32"


@needs_onednn
@torch.no_grad()
def test_missing_private_operators_are_logged_and_preserve_the_results(
    optimizer, remove_private_operators, caplog
):
    ranges, pixels = optimizer.calibrate_int8(), optimizer.probe
    int8_features = optimizer.build_int8_model(ranges)(pixels)
    remove_private_operators()
    caplog.set_level("INFO", "vidrift")

    features = optimizer.build_float_model(CPU, "fp32")(pixels)
    torch.testing.assert_close(features, optimizer.expected, atol=1e-4, rtol=1e-3)
    np.testing.assert_allclose(optimizer.calibrate_int8(), ranges, atol=1e-3)
    simulated = optimizer.build_int8_model(ranges)(pixels)
    assert (simulated - int8_features).norm() < 0.6 * (features - int8_features).norm()
    for operator in ("_convolution_pointwise", "qconv_prepack"):
        assert f".{operator}; using slower" in caplog.text


@needs_onednn
def test_int8_weights_are_the_same_with_and_without_vnni(monkeypatch):
    builder = BackboneOptimizer(load_backbone(make_recipe(backbone="resnet18", size=64, int8=True)))
    ranges = builder.calibrate_int8()
    for has_vnni in (False, True):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda v=has_vnni: {"avx512_vnni": v})
        modules = builder.build_int8_model(ranges).modules()
        assert max(m.weight.abs().max() for m in modules if isinstance(m, Int8Conv)) == 63


def test_a_failed_optimization_is_reported_and_running_out_of_memory_is_an_error(
    optimizer, monkeypatch, caplog, tmp_path
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(onnx_runtime, "export_backbone", Mock(side_effect=KeyError("no operator")))
    monkeypatch.setattr(fusion, "fold_batch_norms", Mock(side_effect=TypeError("no graph")))
    assert optimizer.build_onnx_model("fp32") is None
    features = optimizer.build_float_model(CPU, "fp32")(optimizer.probe)
    torch.testing.assert_close(features, optimizer.expected, atol=1e-4, rtol=1e-3)
    warnings = " ".join(r.message for r in caplog.records if r.levelname == "WARNING")
    assert "no operator" in warnings
    assert "no graph" in warnings
    monkeypatch.setattr(fusion, "fold_batch_norms", Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(vidrift.VidriftError, match="too little free memory"):
        optimizer.build_float_model(CPU, "fp32")


def test_every_tensor_moves_to_the_target_device(optimizer):
    meta = torch.device("meta")
    model = optimizer._wrap_trunk(optimizer._build_graph(fuse=False), meta)
    assert model(torch.zeros(2, 224, 224, 3, dtype=torch.uint8, device=meta)).shape == (2, 512)
    assert {tensor.device for tensor in (*model.parameters(), *model.buffers())} == {meta}


def test_an_out_of_memory_error_halves_the_batch_size(optimizer):
    gpu = CudaModel(optimizer, CPU, "fp32", batch_size=8)
    model, pixels = gpu.model, torch.from_numpy(make_calibration_images(8, 64, seed=0))

    def run_with_memory_limit(batch):
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return model(batch)

    gpu.model = run_with_memory_limit
    torch.testing.assert_close(gpu.compute_features(pixels), model(pixels), atol=1e-4, rtol=1e-3)
    assert gpu.batch_size == 2


@needs_cuda
def test_cuda_workers_match_the_cpu():
    backbone, pixels = load_backbone(RECIPE), make_calibration_images(40, 224, seed=5)
    with BackboneRunner(backbone, [torch.device("cuda")], batch_size=6) as runner:
        features = runner(pixels)
    assert runner.precision == "fp16"
    assert compute_cosines(features, backbone(torch.from_numpy(pixels))).min() > 0.999
