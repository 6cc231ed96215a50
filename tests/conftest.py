import functools
import gc
import logging
import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

# ONNX Runtime's official builds send usage data unless this is set before they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# The hub's HTTP client overflows on a timeout of over 24 days.
for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
    if int(os.environ.get(name, 0)) > 86_400:
        os.environ[name] = "86400"

# Tests write nothing to the user's cache directory, but they do share its downloaded weights.
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser()
os.environ.setdefault("HF_HOME", str(USER_CACHE / "huggingface"))
os.environ.setdefault("TORCH_HOME", str(USER_CACHE / "torch"))
if "PYTEST_XDIST_WORKER" not in os.environ:  # workers inherit the directory
    TEMPORARY_CACHE = tempfile.TemporaryDirectory(prefix="vidrift-tests-")
    os.environ["XDG_CACHE_HOME"] = TEMPORARY_CACHE.name

# Tests run in parallel, with one process per core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Without bytecode files, each of the many subprocesses would compile its imports again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# As in the command line: each collection rescans the millions of objects that torch creates.
gc.set_threshold(200_000)

# A background job ignores SIGINT, and subprocesses that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"


def pytest_collection_finish():
    """pytest adds handlers to loggers that do not propagate. torch then traces every export."""
    logging.getLogger("torch.__trace").propagate = True


@pytest.fixture(scope="session", autouse=True)
def reuse_onnx_registry():
    """torch rebuilds the same table of operators for every export, which takes a second."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))


@pytest.fixture
def skip_onnx_export(monkeypatch):
    """Run new backbones in torch, for tests in which an export would take most of the time."""
    monkeypatch.setattr("vidrift.backbones.optimization.optimizer.MIN_ONNX_WEIGHTS", 10**12)


@pytest.fixture(scope="session")
def shared_data():
    """The directory of third-party clips and annotation files, outside the repository."""
    if not (SHARED_DIRECTORY / "data").is_dir():
        assert not os.environ.get("VIDRIFT_TEST_EVERYTHING"), "../shared/data is missing"
        pytest.skip("requires the data sets in ../shared/data")
    return SHARED_DIRECTORY / "data"
