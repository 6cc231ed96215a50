"""Two users' sessions in headless Chromium, from the first label to the result."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest

import vidrift
from tests.annotation.helpers import read_labels, read_rows, write_clips
from tests.synthetic import SMALL_BACKBONE_FLAGS, build_command, write_noise_video
from vidrift.annotation import AnnotationSession
from vidrift.annotation.server import AnnotationServer, open_listener
from vidrift.video import write_video

FPS, SECONDS = 5, 24
EVENTS = [(start, start + 2, ("dig", "run")[start // 4 % 2]) for start in range(1, SECONDS, 4)]
MARKUP_NAME = "<img src=x onerror=alert(1)>"

if not os.environ.get("VIDRIFT_TEST_EVERYTHING"):
    pytest.importorskip("playwright")
from playwright.sync_api import expect, sync_playwright  # noqa: E402

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        assert not os.environ.get("VIDRIFT_TEST_EVERYTHING"), "chromium is not on PATH"
        pytest.skip("requires chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@contextmanager
def open_page(browser, url):
    """Yield a page. It must raise no error, break no policy and request nothing from elsewhere."""
    page, problems = browser.new_page(viewport={"width": 1280, "height": 720}), []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: "Policy" in message.text and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(url) or problems.append(request.url))
    page.goto(url)
    expect(page.locator("#stage-message")).to_be_hidden()
    yield page
    page.close()
    assert problems == []


def send_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def add_class(page, name):
    page.keyboard.press("c")
    expect(page.locator("#class-name")).to_be_focused()
    page.keyboard.type(name + "\n")
    expect(page.locator("#class-list")).to_contain_text(name)


def wait_until_reviewed(page, text):
    expect(page.locator("#review-summary")).to_contain_text(text)
    expect(page.locator("#save-status")).to_contain_text("Saved")


def get_timeline_point(page, seconds, y):
    box = page.locator("#timeline").bounding_box()
    return box["x"] + box["width"] * seconds / SECONDS, box["y"] + y


def drag_on_labels(page, start_seconds, end_seconds):
    page.mouse.move(*get_timeline_point(page, start_seconds, y=60))
    page.mouse.down()
    page.mouse.move(*get_timeline_point(page, end_seconds, y=60))
    page.mouse.up()


def write_recording(path, seed):
    """Write a grey video that is red during "dig" and has stripes during "run"."""
    frames = np.random.default_rng(seed).integers(120, 130, (FPS * SECONDS, 64, 64, 3), np.uint8)
    for start, end, label in EVENTS:
        frames[FPS * start : FPS * end, :: 1 if label == "dig" else 8] = (250, 0, 0)
    write_video(path, frames, FPS)


def add_labels_by_keyboard(page):
    add_class(page, "dig")
    add_class(page, "run")
    second, frame = "Shift+ArrowRight", "ArrowRight"
    send_keys(page, *[frame] * FPS)
    expect(page.locator("#video")).to_have_attribute("data-time", "1")
    send_keys(page, "1", second, second, "1", second, second, "2", second, second, "2")
    send_keys(page, second, "]", "r")
    wait_until_reviewed(page, "0:08 of 0:48")
    drag_on_labels(page, 7, 12)  # selects a range, because the label is not selected
    page.mouse.click(*get_timeline_point(page, 6, y=60))
    drag_on_labels(page, 7, 10)
    wait_until_reviewed(page, "0:10 of")
    page.keyboard.press("Control+z")
    wait_until_reviewed(page, "0:08 of")
    page.keyboard.press("3")
    expect(page.locator("#toast")).to_contain_text("No class has the key 3")
    expect(page.locator("#model-status")).not_to_have_class("loading")


def replace_prediction(page):
    """In the second recording, accept one prediction and replace another."""
    send_keys(page, "ArrowDown", "Shift+ArrowRight", "Shift+ArrowRight")
    expect(page.locator("#item-name")).to_have_text("day2.mp4")
    expect(page.locator("#current-labels .predicted")).to_contain_text("dig")
    page.mouse.click(*get_timeline_point(page, 6, y=100))
    expect(page.locator("#current-labels .predicted")).to_contain_text("run")
    page.keyboard.press("Enter")
    expect(page.locator("#current-labels .chip:not(.predicted)")).to_have_text("run")
    page.mouse.click(*get_timeline_point(page, 10, y=100))
    page.keyboard.press("0")
    expect(page.locator("#current-labels .chip:not(.predicted)")).to_have_text("background")


def test_recordings_are_labelled_corrected_and_exported_and_survive_a_kill(browser, tmp_path):
    for day in (1, 2):
        write_recording(tmp_path / "videos" / f"day{day}.mp4", day)
    command = build_command("annotate", "videos", "--no-browser", *SMALL_BACKBONE_FLAGS)
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            with open_page(browser, process.stdout.readline().strip()) as page:
                add_labels_by_keyboard(page)
                replace_prediction(page)
                page.click("#export")
                expect(page.locator("#totals tr")).to_have_count(7)
                with page.expect_download() as download:
                    page.click("#download-totals")
                totals = read_rows(download.value.path())
                expect(page.locator("#export-status")).to_contain_text("Run and report saved")
                process.kill()
                expect(page.locator("#banner")).to_contain_text("The server has stopped")
        finally:
            process.kill()
    path = tmp_path / "labels.csv"
    assert read_labels(path) == [
        (0, 1, "background"), (1, 3, "dig"), (3, 5, "background"), (5, 7, "run"),
        (7, 8, "background"), (8, 24, "unwatched"),
    ]  # fmt: skip
    rows = [row for row in read_rows(path) if "day2" in row["path"] and row["source"]]
    assert [(row["label"], row["source"]) for row in rows] == [
        ("run", "accepted"),
        ("background", "manual"),
    ]
    assert sum(float(row["seconds"]) for row in totals) == pytest.approx(2 * SECONDS)
    assert [row["reviewed_seconds"] for row in totals[:3]] == ["2.0", "2.0", "4.0"]
    run = vidrift.train(
        tmp_path / "features", labels=path, task="segmentation", out=tmp_path / "run"
    )
    assert sorted(run.classes) == ["background", "dig", "run"]


def test_clips_are_relabelled_in_two_tabs_and_audited(browser, tmp_path):
    (cache, true_labels), path = write_clips(tmp_path, 24), tmp_path / "labels.csv"
    video = write_noise_video(tmp_path / "videos" / "0.mp4", 0)
    for index in range(1, 24):
        shutil.copy(video, video.with_stem(str(index)))
    rows = [
        f"videos/{index}.mp4,{'c0' if index == 4 else true_labels[index]}" for index in range(18)
    ]
    path.write_text("\n".join(["path,label", *rows]))
    with (
        AnnotationSession(cache, path, "classification") as session,
        AnnotationServer(session, open_listener()) as server,
        open_page(browser, server.url) as page,
    ):
        page.click("[data-queue=errors]")
        expect(page.locator("#item-name")).to_have_text("4.mp4")
        expect(page.locator("#review-card .predicted")).to_contain_text("c1")
        page.keyboard.press("2")
        expect(page.locator("#review-card")).to_contain_text("No label is contradicted")
        page.click("#start-audit")
        expect(page.locator("#review-card")).to_contain_text("Blind check")
        expect(page.locator(".predicted")).to_have_count(0)
        index = int(page.locator("#item-name").inner_text().removesuffix(".mp4"))
        page.keyboard.press(str(index % 3 + 1))
        wait_until_reviewed(page, "19 of 24")
        page.click("#start-audit")
        expect(page.locator("#score")).to_contain_text(re.compile("100%.*1 blind clip"))
        with open_page(browser, server.url) as second_page:
            second_page.get_by_label("Edit c2").click()
            second_page.fill("#edit-name", MARKUP_NAME)
            second_page.keyboard.press("Enter")
            expect(page.locator("#class-list")).to_contain_text(MARKUP_NAME)
    rows = read_rows(path)
    assert [row["label"] for row in rows[:18]] == ["c0", "c1", MARKUP_NAME] * 6
    assert (rows[4]["source"], rows[index]["source"]) == ("manual", "audit")
    assert len(vidrift.train(cache, "mean", labels=path, out=tmp_path / "run").classes) == 3
