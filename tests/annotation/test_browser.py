"""Two users' sessions in headless Chromium, from the first label to the result."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import vidrift
from tests.annotation.helpers import read_labels, read_rows, write_clips
from tests.annotation.pages import (
    FPS,
    MODEL_Y,
    SECOND,
    click_timeline,
    drag_timeline,
    expect,
    open_page,
    send_keys,
    serve_page,
)
from tests.synthetic import SMALL_BACKBONE_FLAGS, build_command, write_noise_video
from vidrift.video import write_video

SECONDS = 24
EVENTS = [(start, start + 2, ("dig", "run")[start // 4 % 2]) for start in range(1, SECONDS, 4)]
MARKUP_NAME = "<img src=x onerror=alert(1)>"


def wait_until_reviewed(page, text):
    expect(page.locator("#review-summary")).to_contain_text(text)
    expect(page.locator("#save-status")).to_contain_text("Saved")


def write_recording(path, seed):
    """Write a grey video that is red during "dig" and has stripes during "run"."""
    frames = np.random.default_rng(seed).integers(120, 130, (FPS * SECONDS, 64, 64, 3), np.uint8)
    for start, end, label in EVENTS:
        frames[FPS * start : FPS * end, :: 1 if label == "dig" else 8] = (250, 0, 0)
    write_video(path, frames, FPS)


def add_labels_by_keyboard(page):
    send_keys(page, "c")
    page.keyboard.type("dig\nrun\n\n")
    send_keys(page, *["ArrowRight"] * FPS)
    expect(page.locator("#video")).to_have_attribute("data-time", "1")
    send_keys(page, "1", SECOND, SECOND, "1", SECOND, SECOND, "2", SECOND, SECOND, "2")
    send_keys(page, SECOND, "]", "r")
    wait_until_reviewed(page, "0:08 of 0:48")
    drag_timeline(page, 7, 12)  # selects a range, because the label is not selected
    click_timeline(page, 6)
    drag_timeline(page, 7, 10)
    wait_until_reviewed(page, "0:10 of")
    send_keys(page, "Control+z")
    wait_until_reviewed(page, "0:08 of")
    page.keyboard.press("3")
    expect(page.locator("#toast")).to_contain_text("No class has the key 3")
    expect(page.locator("#model-status")).not_to_have_class("loading")


def replace_prediction(page):
    """In the second recording, accept one prediction and replace another."""
    send_keys(page, "ArrowDown", "Shift+ArrowRight", "Shift+ArrowRight")
    expect(page.locator("#item-name")).to_have_text("day2.mp4")
    expect(page.locator("#current-labels .predicted")).to_contain_text("dig")
    click_timeline(page, 6, MODEL_Y)
    expect(page.locator("#current-labels .predicted")).to_contain_text("run")
    page.keyboard.press("Enter")
    expect(page.locator("#current-labels .chip:not(.predicted)")).to_have_text("run")
    click_timeline(page, 10, MODEL_Y)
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
                send_keys(page, "Control+s")
                expect(page.locator("#totals tr")).to_have_count(7, timeout=120_000)
                totals = read_rows(next(tmp_path.glob("runs/*-totals.csv")))
                text = page.evaluate("async () => (await fetch('totals.csv')).text()")
                assert text.startswith("video,label,count,seconds")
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
    run = vidrift.open_run(tmp_path / "runs")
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
    with serve_page(browser, cache, path, "classification") as (page, session):
        send_keys(page, "0")
        expect(page.locator("#toast")).to_contain_text("No class has the key 0")
        send_keys(page, "Shift+D")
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
        send_keys(page, "Escape")
        expect(page.locator("#score")).to_contain_text(re.compile("100% accuracy.*1 blind clip"))
        with open_page(browser, page.url) as second_page:
            second_page.get_by_label("Edit c2").click()
            second_page.fill("#edit-name", MARKUP_NAME)
            second_page.keyboard.press("Enter")
            expect(page.locator("#class-list")).to_contain_text(MARKUP_NAME)
    path = session.files.path
    rows = read_rows(path)
    assert [row["label"] for row in rows[:18]] == ["c0", "c1", MARKUP_NAME] * 6
    assert (rows[4]["source"], rows[index]["source"]) == ("manual", "audit")
    assert len(vidrift.train(cache, "mean", labels=path, out=tmp_path / "run").classes) == 3
