"""Latency, dropped steps and memory of `vidrift watch` on a 30 fps pipe.

python -m benchmarks.watch runs/first --minutes 10

The stream is H.264 in MPEG-TS, encoded beforehand and sent in real time, so that sending it uses
negligible CPU time. Lag is the time from writing a frame to reading its prediction.
"""

import argparse
import json
import subprocess
import sys
import threading
import time
from fractions import Fraction
from typing import IO

import av
import numpy as np
import psutil

from benchmarks.measure import build_command

FPS, GOP_FRAMES, REPORT_COUNT = 30, 60, 10


def encode_repeatable_gop(width: int, height: int) -> list[av.Packet]:
    """Encode 2 s of a moving pattern, as one group of pictures that can be repeated."""
    codec = av.CodecContext.create("libx264", "w")
    codec.width, codec.height, codec.pix_fmt, codec.framerate = width, height, "yuv420p", FPS
    codec.options = {"preset": "veryfast", "tune": "zerolatency"}
    blocks = np.random.default_rng(0).integers(0, 256, (height // 8, width // 8, 3), np.uint8)
    rgb = blocks.repeat(8, 0).repeat(8, 1)
    frames = (av.VideoFrame.from_ndarray(np.roll(rgb, 4 * n, 1)) for n in range(GOP_FRAMES))
    return [packet for frame in (*frames, None) for packet in codec.encode(frame)]


def write_stream(
    pipe: IO[bytes], packets: list[av.Packet], start_time: float, seconds: float
) -> None:
    with pipe, av.open(pipe, "w", format="mpegts", options={"flush_packets": "1"}) as container:
        stream = container.add_mux_stream("h264", rate=FPS)
        for index in range(round(seconds * FPS)):
            time.sleep(max(start_time + index / FPS - time.perf_counter(), 0))
            packet = av.Packet(bytes(packets[index % len(packets)]))
            packet.stream, packet.time_base = stream, Fraction(1, FPS)
            packet.pts = packet.dts = index
            container.mux(packet)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--head")
    parser.add_argument("--height", type=int, default=720, choices=(360, 720, 1080))
    arguments = parser.parse_args()
    seconds = 60 * arguments.minutes
    packets = encode_repeatable_gop(arguments.height * 16 // 9, arguments.height)
    command = build_command("watch", arguments.run, "-", "--json")
    command += ["--head", arguments.head] if arguments.head else []
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, **pipes) as child:
        if not (first_line := child.stderr.readline().decode()).startswith("Watching"):
            sys.exit(first_line + child.stderr.read().decode())
        start_time, process = time.perf_counter(), psutil.Process(child.pid)
        threading.Thread(
            target=write_stream, args=(child.stdin, packets, start_time, seconds)
        ).start()
        print("seconds  labelled  dropped  median lag (s)  memory (MB)")
        lags, next_report = [], 0.0
        for step_count, line in enumerate(child.stdout, 1):
            step = json.loads(line)
            lags.append(time.perf_counter() - start_time - step["seconds"])
            is_due = step["seconds"] >= min(next_report, seconds - 0.5)
            if is_due and next_report < seconds * (1 + 0.5 / REPORT_COUNT):
                print(
                    f"{step['seconds']:7.0f}  {step_count:8}  {step['dropped']:7}  "
                    f"{np.median(lags):14.2f}  {process.memory_info().rss / 1e6:11.0f}"
                )
                lags, next_report = [], next_report + seconds / REPORT_COUNT
        print(child.stderr.read().decode(), end="")
    sys.exit(child.returncode)


if __name__ == "__main__":
    main()
