"""Response times of `vidrift annotate` in Chromium, on one recording of ten hours.

The video is 640x480 MPEG-4 in AVI, which browsers cannot play. Its features are synthetic, with
ResNet-50's 2,048 channels at five steps a second. The first hour is labelled.
"""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

import av
import numpy as np
from playwright.sync_api import Page, sync_playwright

from vidrift.annotation import AnnotationSession
from vidrift.annotation.server import AnnotationServer, open_listener
from vidrift.cache import Cache, CacheDirectory
from vidrift.cache.shard import TrackChunk
from vidrift.cache.writer import ShardWriter
from vidrift.datasets import Clip, Manifest
from vidrift.files import write_csv
from vidrift.recipe import Recipe

HOURS, STEP_RATE, CHANNELS = 10, 5, 2048
FPS, GOP_FRAMES, EVENT_PERIOD, EVENT_SECONDS = 10, 50, 30, 4
CLASSES = ("dig", "groom", "rear")
SECONDS, REPEATS = 3600 * HOURS, 7

# Performs one action, and resolves to the milliseconds until its result is painted.
MEASURE_SCRIPT = """async ([action, fraction]) => {
    const { state, updateState } = await import("./js/state.js");
    const { seekTo } = await import("./js/player/player.js");
    const waitForPaint = () => new Promise(requestAnimationFrame);
    const pressKey = (key) =>
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    const time = fraction * state.item.end;
    const { prediction_version } = state.item;
    const mode = { name: "range", span: { start: time, end: time + 4 } };
    if (action === "label") updateState({ mode, time });
    const isComplete = {
        seek: () => Math.abs(document.getElementById("video").dataset.time - time) < 0.11,
        zoom: () => true,
        label: () => state.item.prediction_version > prediction_version,
    }[action];
    const start = performance.now();
    if (action === "seek") seekTo(time);
    else pressKey(action === "label" ? "1" : fraction < 0.5 ? "+" : "-");
    do await waitForPaint(); while (!isComplete());
    await waitForPaint();
    return performance.now() - start;
}"""


def write_long_video(path: Path) -> None:
    """Encode one group of pictures, and repeat its packets."""
    with av.open(path, "w") as container:
        options = {"g": str(GOP_FRAMES), "qmin": "12"}
        stream = container.add_stream("mpeg4", rate=FPS, width=640, height=480, options=options)
        packets = []
        for index in range(GOP_FRAMES):
            rgb = np.full((480, 640, 3), 90, np.uint8)
            rgb[200:260, 10 * index : 10 * index + 60] = 220
            packets += stream.encode(av.VideoFrame.from_ndarray(rgb))
        packets += stream.encode(None)
        for index in range(SECONDS * FPS):
            original = packets[index % GOP_FRAMES]
            packet = av.Packet(bytes(original))
            packet.stream, packet.time_base = stream, original.time_base
            packet.pts = packet.dts = index
            packet.is_keyframe = original.is_keyframe
            container.mux(packet)


def write_inputs(directory: Path) -> Cache:
    video, recipe = directory / "day.avi", Recipe("resnet50", "resnet50.tv2_in1k")
    write_long_video(video)
    events = [
        (start, start + EVENT_SECONDS, index % len(CLASSES))
        for index, start in enumerate(range(10, 3600, EVENT_PERIOD))
    ]
    rows = [[video.name, CLASSES[column], start, end] for start, end, column in events]
    unwatched = [video.name, "unwatched", 3600, SECONDS]
    write_csv(directory / "labels.csv", [["path", "label", "start", "end"], *rows, unwatched])
    steps = np.random.default_rng(0).random((3600 * STEP_RATE, CHANNELS), np.float32)
    for start, end, column in events:
        steps[start * STEP_RATE : end * STEP_RATE, column :: len(CLASSES)] += 0.3
    cache_directory = CacheDirectory.from_recipe(directory / "features", "day", recipe)
    manifest = Manifest("day", [Clip(video.name, str(video))])
    cache_directory.write_contents(recipe, manifest, {str(video): "day"})
    with ShardWriter(cache_directory, "fp32") as writer:
        times = (np.arange(SECONDS * STEP_RATE) / STEP_RATE).round(6)
        features = np.tile(steps.astype(np.float16), (HOURS, 1))
        writer.add(TrackChunk("day", times, times, duration=SECONDS), features)
    return Cache(cache_directory)


def print_times(title: str, milliseconds: list[float]) -> None:
    median, maximum = statistics.median(milliseconds), max(milliseconds)
    print(f"  {title:<44}{median:8,.0f} ms (at most {maximum:,.0f})", flush=True)


def measure_page(page: Page, session: AnnotationSession) -> None:
    fractions = np.linspace(0.15, 0.95, REPEATS).tolist()
    for action in ("zoom", "seek"):
        print_times(action, [page.evaluate(MEASURE_SCRIPT, [action, f]) for f in fractions])
    page.click("#zoom-fit")
    first, complete, busy_seeks = [], [], []
    for fraction in fractions[:4]:
        start = time.perf_counter()
        first.append(page.evaluate(MEASURE_SCRIPT, ["label", fraction]))
        busy_seeks.append(page.evaluate(MEASURE_SCRIPT, ["seek", fraction + 0.01]))
        session.trainer.wait_until_idle()
        complete.append(1000 * (time.perf_counter() - start))
        page.wait_for_timeout(600)  # the page fetches the last predictions
    print_times("seek, while predicting", busy_seeks)
    print_times("from a label to predictions at the playhead", first)
    print_times(f"from a label to predictions of all {HOURS} hours", complete)


def main() -> None:
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        directory = Path(name)
        cache = write_inputs(directory)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        print(f"One recording of {HOURS} hours; medians", flush=True)
        start = time.perf_counter()
        with (
            AnnotationSession(cache, directory / "labels.csv", "segmentation") as session,
            AnnotationServer(session, open_listener()) as server,
        ):
            page.goto(server.url)
            page.wait_for_selector("#video[data-time]")
            print_times("from the start to the first frame", [1000 * (time.perf_counter() - start)])
            session.suggest("next")
            print_times("from the start to suggestions", [1000 * (time.perf_counter() - start)])
            session.trainer.wait_until_idle()
            page.wait_for_timeout(600)
            measure_page(page, session)


if __name__ == "__main__":
    main()
