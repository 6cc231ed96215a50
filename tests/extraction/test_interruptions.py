"""Signals, a full disk and concurrent processes leave the cache readable and correct."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import vidrift
from tests.synthetic import (
    assert_same_features,
    build_command,
    write_noise_video,
)

OPTIONS = {"backbone": "resnet18", "size": 32, "every": 1}
# The same command, but with a shard after every chunk, so that a short run has many.
SMALL_SHARDS_SCRIPT = (
    "from vidrift.cache import writer; writer.SHARD_BYTES = 1; from vidrift.cli import main; main()"
)
DISK_FULL_SCRIPT = """
import itertools, os
def fsync(_, count=itertools.count()):
    if next(count) >= 10:
        raise OSError(28, os.strerror(28))
os.fsync = fsync
"""


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Videos, and their cache from an uninterrupted run."""
    root = tmp_path_factory.mktemp("job")
    for index in range(12):
        write_noise_video(
            root / "videos" / "ab"[index % 2] / f"{index}.mp4", index, 300 if index == 0 else 60
        )
    return root / "videos", vidrift.extract(root / "videos", root / "f", **OPTIONS)


def build_arguments(videos, cache, *extra_flags):
    return [
        "extract",
        str(videos),
        "--cache",
        str(cache),
        *(f"--{name}={value}" for name, value in OPTIONS.items()),
        *extra_flags,
    ]


def wait_for_shards(cache, count, is_running):
    while len(list(cache.glob("*/shards/*.h5"))) < count:
        assert is_running()
        time.sleep(0.002)


def test_a_rerun_after_sigkill_and_sigint_completes_the_cache(reference, tmp_path):
    videos, expected = reference
    rng = np.random.default_rng(0)
    for signal_number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
        shard_count = len(list(tmp_path.glob("*/shards/*.h5")))
        process = subprocess.Popen(
            [sys.executable, "-c", SMALL_SHARDS_SCRIPT, *build_arguments(videos, tmp_path)],
            stderr=subprocess.PIPE,
        )
        wait_for_shards(tmp_path, shard_count + 2, lambda process=process: process.poll() is None)
        time.sleep(rng.uniform(0, 0.05))
        process.send_signal(signal_number)
        assert b"Traceback" not in process.communicate()[1]
        partial = vidrift.open_cache(tmp_path)
        assert partial.pending
        for clip_id in partial:
            np.testing.assert_array_equal(partial[clip_id], expected[clip_id])
    saved = sum(shard.shape[0] for shard in partial.index.shards)
    finished = vidrift.extract(videos, tmp_path, **OPTIONS)
    assert finished.extraction.steps == expected.extraction.steps - saved
    assert_same_features(finished, expected)


def test_a_full_disk_is_reported_and_does_not_corrupt_the_cache(reference, tmp_path):
    videos, expected = reference
    script = [
        sys.executable,
        "-c",
        DISK_FULL_SCRIPT + SMALL_SHARDS_SCRIPT,
        *build_arguments(videos, tmp_path),
    ]
    process = subprocess.run(script, capture_output=True, text=True)
    assert process.returncode == 1
    assert "No space left" in process.stderr
    assert "Traceback" not in process.stderr
    assert not list(tmp_path.rglob("*.partial"))
    assert_same_features(vidrift.extract(videos, tmp_path, **OPTIONS), expected)


@pytest.mark.parametrize("flags", [[[], []], [["--shard", f"{n}/2"] for n in range(2)]])
def test_concurrent_extractions_equal_a_single_one(reference, tmp_path, flags):
    videos, expected = reference
    processes = [
        subprocess.Popen(build_command(*build_arguments(videos, tmp_path, *process_flags)))
        for process_flags in flags
    ]
    assert [process.wait() for process in processes] == [0] * len(flags)
    cache = vidrift.open_cache(tmp_path)
    assert_same_features(cache, expected)
    if flags[0]:
        assert sum(shard.shape[0] for shard in cache.index.shards) == expected.extraction.steps


def test_a_dask_cluster_tolerates_a_killed_worker_and_runs_sweeps(reference, tmp_path):
    distributed = pytest.importorskip("distributed")
    videos, expected = reference
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs={"dashboard": False}
    ) as cluster:
        address = cluster.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
        command += ["--no-dashboard", "--nthreads", "1", "--host", "127.0.0.1"]
        workers = [subprocess.Popen(command) for _ in range(2)]
        try:
            flags = build_arguments(
                videos, tmp_path / "f", "--scheduler", address, "--workers", "1"
            )
            process = subprocess.Popen(build_command(*flags))
            wait_for_shards(tmp_path / "f", 2, lambda: process.poll() is None)
            workers[0].kill()
            assert process.wait(120) == 0
            assert_same_features(vidrift.open_cache(tmp_path / "f"), expected)
            sweep = {
                "cache": tmp_path / "f",
                "head": "esn-ridge",
                "units": [20, 30],
                "protocol": "random",
            }
            remote = vidrift.train(**sweep, scheduler=address, out=tmp_path / "remote")
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    local = vidrift.train(**sweep, out=tmp_path / "local")
    for remote_result, local_result in zip(
        remote.evaluation.results, local.evaluation.results, strict=True
    ):
        np.testing.assert_allclose(remote_result.logits, local_result.logits, atol=1e-3)
