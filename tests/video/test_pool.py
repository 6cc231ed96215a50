import math
import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.video.helpers import (
    EVERY_FRAME,
    SQUASH_48,
    assert_rows_equal,
    collect_start_indices,
    collect_steps,
    make_job,
)
from tests.video.make_videos import decode_frame_index
from vidrift.recipe import Framing, Sampling
from vidrift.video import (
    Chunk,
    DecodeCompleted,
    DecodeFailure,
    DecodeJob,
    DecodePool,
    TrackRequest,
)
from vidrift.video.chunking import iter_job_chunks
from vidrift.video.demuxing import Demuxer
from vidrift.video.pool.process import close_cached_workers
from vidrift.video.sources import open_source

posix_only = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr("vidrift.video.pool.process.HEARTBEAT_TIMEOUT_SECONDS", 1.5)


@pytest.fixture
def list_new_workers():
    """A function that lists the child processes started during the test."""
    existing = set(psutil.Process().children())
    return lambda: list(set(psutil.Process().children()) - existing)


@pytest.mark.parametrize(
    "sampling",
    [Sampling("fps", 7), Sampling("every", 3, 5, 2), Sampling("segments", 9, 8)],
    ids=str,
)
def test_resumed_job_equals_the_remainder_of_a_full_pass(pool, counter_video, sampling):
    all_steps = collect_steps(pool.decode([make_job(counter_video)], sampling, SQUASH_48))
    half = len(all_steps) // 2
    resumed = DecodeJob(counter_video, (TrackRequest("clip", ((all_steps[half][0], math.inf),)),))
    assert_rows_equal(collect_steps(pool.decode([resumed], sampling, SQUASH_48)), all_steps[half:])


def test_chunks_are_bounded_and_contiguous(pool, counter_video):
    *chunks, end = pool.decode([make_job(counter_video)], Sampling("fps", 50), SQUASH_48)
    assert end == DecodeCompleted(
        make_job(counter_video), "decord" if find_spec("decord") else "pyav"
    )
    assert collect_start_indices(chunks) == [step // 2 for step in range(500)]
    assert sum(len(chunk.frames) for chunk in chunks) == 250
    assert max(len(chunk.frames) for chunk in chunks) == 32
    assert [c.until for c in chunks] == [c.positions[0] for c in chunks[1:]] + [math.inf]
    assert [c.duration for c in chunks] == [None] * (len(chunks) - 1) + [10]


def test_span_past_the_end_returns_the_last_step_and_duration(pool, counter_video):
    chunk, _ = pool.decode(
        [DecodeJob(counter_video, (TrackRequest("clip", ((60, 70),)),))], Sampling(), SQUASH_48
    )
    assert (chunk.positions.tolist(), chunk.until, chunk.duration) == ([9.8], math.inf, 10)


def test_chunk_larger_than_shared_memory_is_transferred_intact(pool, counter_video):
    chunk, _ = pool.decode(
        [make_job(counter_video)], Sampling("segments", 1, 8), Framing(640, "squash")
    )
    assert [decode_frame_index(rgb) for rgb in chunk.frames] == list(range(121, 129))


def test_invalid_request_does_not_fail_other_requests(pool, counter_video):
    invalid_requests = (
        TrackRequest("outside", crop=(0, 0, 500, 10)),
        TrackRequest("late", interval=(12, 14)),
    )
    job = DecodeJob(counter_video, (*invalid_requests, TrackRequest("clip", interval=(2, 4))))
    events = list(pool.decode([job], Sampling("frames", 2), SQUASH_48))
    assert [type(event) for event in events] == [
        DecodeFailure,
        DecodeFailure,
        Chunk,
        DecodeCompleted,
    ]
    assert [event.keys for event in events[:2]] == [("outside",), ("late",)]
    assert collect_start_indices(events) == [62, 87]
    events = pool.decode(
        [DecodeJob(counter_video, invalid_requests)], Sampling("frames", 2), SQUASH_48
    )
    assert [type(event) for event in events] == [DecodeFailure, DecodeFailure]


def decode_and_count_packets(monkeypatch, job, sampling):
    packets, decode = [], Demuxer.decode_packet
    source = open_source(job.path)
    monkeypatch.setattr(Demuxer, "decode_packet", lambda d, p: packets.append(p) or decode(d, p))
    return list(iter_job_chunks(source, job, sampling, SQUASH_48)), len(packets)


def test_intervals_and_crops_are_decoded_in_one_pass(counter_video, monkeypatch):
    crops = [None, (1, 1, 190, 142)]
    requests = [
        TrackRequest(str(k), crop=crops[k % 2], interval=(k / 25, k / 25 + 1)) for k in range(225)
    ]
    job = DecodeJob(counter_video, tuple(reversed(requests)))
    events, packet_count = decode_and_count_packets(monkeypatch, job, Sampling("frames", 2))
    assert packet_count <= 251
    assert [collect_start_indices(events, str(k)) for k in range(225)] == [
        [k + 6, k + 18] for k in range(225)
    ]


def test_seeking_skips_packets_before_the_requested_span(counter_video, monkeypatch):
    job = DecodeJob(counter_video, (TrackRequest("clip", ((9, math.inf),)),))
    events, packet_count = decode_and_count_packets(monkeypatch, job, Sampling("fps", 2))
    assert collect_start_indices(events) == [225, 237]
    assert packet_count < 70


@pytest.mark.parametrize(
    "fault", ["raise ImportError", "import os; os._exit(139)", "import time; time.sleep(600)"]
)
def test_pool_falls_back_to_pyav_if_decord_raises_crashes_or_hangs(
    counter_video, tmp_path, monkeypatch, short_timeout, capfd, fault
):
    (tmp_path / "decord.py").write_text(f"import os; os.write(1, b'x'); os.write(2, b'x'); {fault}")
    monkeypatch.syspath_prepend(tmp_path)
    with DecodePool(1) as pool:
        events = list(pool.decode([make_job(counter_video)], Sampling("every", 100), SQUASH_48))
    assert (collect_start_indices(events), events[-1].decoder) == ([0, 100, 200], "pyav")
    assert capfd.readouterr() == ("", "")


@posix_only
@pytest.mark.parametrize(("fault", "reason"), [("kill", "crashed"), ("suspend", "timed out")])
def test_worker_crash_or_timeout_fails_only_its_job(
    counter_video, short_timeout, list_new_workers, fault, reason
):
    large_job = DecodeJob(counter_video, tuple(TrackRequest(str(k)) for k in range(5)))
    with DecodePool(1) as pool:
        stream = pool.decode([large_job, make_job(counter_video)], EVERY_FRAME, SQUASH_48)
        next(stream)
        getattr(list_new_workers()[0], fault)()
        events = list(stream)
    failure, completion = (event for event in events if not isinstance(event, Chunk))
    assert (failure.job, failure.keys) == (large_job, tuple("01234"))
    assert completion.job == make_job(counter_video)
    assert reason in failure.reason
    assert collect_start_indices(events) == list(range(250))


def test_slow_consumer_causes_backpressure_without_a_timeout(
    counter_video, short_timeout, list_new_workers
):
    with DecodePool(1) as pool:
        stream = pool.decode([make_job(counter_video)] * 3, EVERY_FRAME, SQUASH_48)
        first = next(stream)
        expected_frames = first.frames.copy()
        assert psutil.wait_procs(list_new_workers(), timeout=2)[0] == []
        assert next(iter(pool._supervisors))._results.qsize() <= 8
        assert sum(isinstance(event, DecodeCompleted) for event in stream) == 3
    assert np.array_equal(first.frames, expected_frames)


def test_abandoned_iterator_neither_blocks_the_pool_nor_leaks_processes(
    counter_video, list_new_workers
):
    with DecodePool(2) as pool:
        assert list_new_workers() == []
        abandoned = pool.decode([make_job(counter_video)] * 50, EVERY_FRAME, SQUASH_48)
        next(abandoned)
        next(pool.decode([make_job(counter_video)] * 50, EVERY_FRAME, SQUASH_48))
        assert collect_start_indices(
            pool.decode([make_job(counter_video)], Sampling("frames", 1), SQUASH_48)
        ) == [125]
        assert list(pool.decode([], EVERY_FRAME, SQUASH_48)) == []
    assert list_new_workers() == []
    with pytest.raises(RuntimeError, match="closed"):
        next(abandoned)


def test_later_pools_reuse_two_workers_and_replace_a_dead_one(counter_video, list_new_workers):
    def decode_clips(worker_count):
        with DecodePool(worker_count, reuse_workers=True) as pool:
            jobs = [make_job(counter_video)] * worker_count
            events = list(pool.decode(jobs, Sampling("frames", 1), SQUASH_48))
        assert collect_start_indices(events) == [125] * worker_count
        return set(list_new_workers())

    close_cached_workers()
    workers = decode_clips(3)
    assert len(workers) == 2
    assert decode_clips(1) == workers
    for worker in workers:
        worker.kill()
    psutil.wait_procs(workers)
    assert len(decode_clips(1) - workers) == 1
    close_cached_workers()
    assert list_new_workers() == []


UNGUARDED_SCRIPT = """
import signal, sys, time
from vidrift.recipe import Framing, Sampling
from vidrift.video import DecodePool, DecodeJob, TrackRequest, read_frames
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with DecodePool(2) as pool:
        job = DecodeJob(sys.argv[1], (TrackRequest("a"),))
        stream = pool.decode([job] * 99, Sampling(), Framing())
        next(stream), next(read_frames(sys.argv[1]))
        print(sorted({"torch", "decord"} & set(sys.modules)), flush=True)
        time.sleep(600)
except KeyboardInterrupt:
    pass
"""


@posix_only
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGINT"])
def test_workers_do_not_load_torch_and_exit_with_their_parent(counter_video, tmp_path, signal_name):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED_SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, script, counter_video], process_group=0, **pipes
    ) as parent:
        try:
            assert parent.stdout.readline() == "[]\n"
            workers = psutil.Process(parent.pid).children()
            assert len(workers) == 2
            if Path("/proc/self/maps").exists():
                assert not any("torch" in m.path for w in workers for m in w.memory_maps())
        finally:
            os.killpg(parent.pid, signal.Signals[signal_name])
        assert parent.communicate(timeout=30) == ("", "")
    for _ in range(300):
        workers = psutil.wait_procs(workers, timeout=0.1)[1]
        if all(worker.status() == psutil.STATUS_ZOMBIE for worker in workers):
            return
    pytest.fail("the workers are still running 30 s after their parent exited")
