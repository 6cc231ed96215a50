"""The GPU's recovery paths, with a fake device."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from vidrift import VidriftError, hardware
from vidrift.backbones.optimization.workers import CudaModel


def make_gpu(max_batch_size, overflows=False):
    def build_float_model(device, precision):
        def run(pixels):
            if len(pixels) > max_batch_size:
                raise torch.OutOfMemoryError
            features = pixels.float()
            return (features * 1000).half().float() / 1000 if run.is_half else features

        run.is_half = overflows and precision != "fp32"
        run.trunk_dtype = torch.float16 if run.is_half else torch.float32
        return run

    optimizer = SimpleNamespace(build_float_model=build_float_model)
    return CudaModel(optimizer, torch.device("cpu"), "auto", batch_size=16)


PIXELS = torch.arange(0, 256, 8, dtype=torch.uint8).view(16, 2)


def test_running_out_of_memory_halves_the_batch_until_it_fits():
    gpu = make_gpu(max_batch_size=5)
    np.testing.assert_array_equal(gpu.compute_finite_features(PIXELS, 16), PIXELS)
    assert gpu.batch_size == 4
    with pytest.raises(VidriftError, match="too little free memory"):
        make_gpu(max_batch_size=0).compute_finite_features(PIXELS, 16)


def test_a_half_precision_overflow_is_repeated_in_fp32():
    gpu = make_gpu(max_batch_size=16, overflows=True)
    assert gpu.model(PIXELS).isinf().any()
    np.testing.assert_array_equal(gpu.compute_finite_features(PIXELS, 12), PIXELS[:12])


def test_a_gpu_without_kernels_falls_back_to_the_cpu(monkeypatch, caplog):
    def raise_no_kernel(*args, **kwargs):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_no_kernel)
    monkeypatch.setattr(hardware, "has_usable_gpu", hardware.has_usable_gpu.__wrapped__)
    assert hardware.select_device("auto").type == "cpu"
    assert "no kernels" in caplog.text
