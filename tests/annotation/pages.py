"""Drives the annotation page in a browser, as a user would."""

import os
import shutil
from contextlib import contextmanager

import numpy as np
import pytest

from tests.annotation.helpers import write_recordings
from vidrift.annotation import AnnotationSession
from vidrift.annotation.server import AnnotationServer, open_listener
from vidrift.video import write_video

if not os.environ.get("VIDRIFT_TEST_EVERYTHING"):
    pytest.importorskip("playwright")
from playwright.sync_api import expect

expect.set_options(timeout=30_000)

FPS, SECONDS = 5, 40
LABELS_Y, MODEL_Y = 60, 100  # pixels from the top of the timeline
SECOND = "Shift+ArrowRight"
IS_SETTLED = """async () => {
    const { state } = await import("./js/state.js");
    const { waitForKeys } = await import("./js/interaction/keyboard.js");
    do {
        await waitForKeys();
        await new Promise((resolve) => setTimeout(resolve, 15));
    } while (state.isConnected && (state.pendingCommandCount || state.review?.isLoading
        || (!state.isPlaying && video.ariaBusy === "true")));
}"""
# The page presses the key itself: playback would continue during a round trip to the test.
PRESS_KEY_AT = """async ([key, seconds]) => {
    const timeout = performance.now() + 30_000;
    while (video.dataset.time < seconds) {
        if (performance.now() > timeout) throw new Error(`Playback did not reach ${seconds} s.`);
        await new Promise(requestAnimationFrame);
    }
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    return Number(video.dataset.time);
}"""


def write_project(directory, count=2):
    """Return a cache of recordings of `SECONDS`, whose videos are grey."""
    first = directory / "videos" / "day1.mp4"
    write_video(first, np.full((FPS * SECONDS, 32, 32, 3), 128, np.uint8), FPS)
    for day in range(2, count + 1):
        shutil.copy(first, first.with_stem(f"day{day}"))
    return write_recordings(directory, count, SECONDS)


@contextmanager
def open_page(browser, url):
    """Yield a page. It must raise no error, break no policy and request nothing from elsewhere."""
    page, problems = browser.new_page(viewport={"width": 1280, "height": 720}), []
    origin = "http://127.0.0.1:"

    def check_error(error):
        if error.name != "Error":  # a plain Error is a message for the user
            problems.append(error)

    page.on("pageerror", check_error)
    page.on("dialog", lambda dialog: dialog.accept())
    page.on("console", lambda message: "Policy" in message.text and problems.append(message.text))
    page.on("request", lambda item: item.url.startswith(origin) or problems.append(item.url))
    try:
        load_page(page, url)
        yield page
    finally:
        page.close()
    assert problems == []


def load_page(page, url=None):
    page.goto(url or page.url)
    page.wait_for_selector("#video[data-time]")
    wait_until_settled(page)


@contextmanager
def serve_page(browser, *arguments, **options):
    """Yield a page and its session, which gets the arguments."""
    with (
        AnnotationSession(*arguments, **options) as session,
        AnnotationServer(session, open_listener()) as server,
        open_page(browser, server.url) as page,
    ):
        yield page, session


def wait_until_settled(page):
    page.evaluate(IS_SETTLED)


def send_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    wait_until_settled(page)


def move_pointer(page, seconds, y=LABELS_Y):
    x, top = page.evaluate(
        """async (seconds) => {
            const { canvas, convertToX } = await import("./js/timeline/viewport.js");
            const box = canvas.getBoundingClientRect();
            return [box.x + Math.min(Math.max(convertToX(seconds), 1), box.width - 1), box.y];
        }""",
        seconds,
    )
    page.mouse.move(x, top + y)


def click_timeline(page, seconds, y=LABELS_Y):
    """Click within the frame that starts at `seconds`."""
    move_pointer(page, seconds + 0.3 / FPS, y)
    page.mouse.down()
    page.mouse.up()


def drag_timeline(page, start_seconds, end_seconds, y=LABELS_Y):
    move_pointer(page, start_seconds, y)
    page.mouse.down()
    move_pointer(page, end_seconds, y)
    page.mouse.up()
    wait_until_settled(page)


def play_until(page, seconds, key=" "):
    """Play, and press `key` at `seconds` or later. Return the time of the frame on display."""
    wait_until_settled(page)
    page.keyboard.press("Space")
    displayed_time = page.evaluate(PRESS_KEY_AT, [key, seconds])
    wait_until_settled(page)
    return displayed_time
