"""Random keys, clicks, drags, reloads, kills and outside edits, in Chromium."""

import os
import random
import signal
import subprocess
import sys
from collections import Counter
from contextlib import closing

import pytest

from tests.annotation.helpers import check_revision_names_losses, open_files
from tests.annotation.pages import (
    LABELS_Y,
    MODEL_Y,
    SECOND,
    SECONDS,
    click_timeline,
    drag_timeline,
    load_page,
    open_page,
    send_keys,
    write_project,
)
from vidrift.annotation.database import LabelDatabase

ACTION_COUNTS = {"edit": 42, "key": 22, "click": 14, "drag": 12, "reload": 1, "kill": 2, "file": 6}
# Forks a server for each line of input, so that a restart does not import torch again.
SERVER_SCRIPT = """
import os, sys
from pathlib import Path
import vidrift
from vidrift.annotation import AnnotationSession
from vidrift.annotation.server import AnnotationServer, open_listener

for _ in sys.stdin:
    if os.fork() == 0:
        cache = vidrift.open_cache("features")
        with AnnotationSession(cache, Path("labels.csv"), "segmentation") as session:
            with AnnotationServer(session, open_listener()) as server:
                print(os.getpid(), server.url, flush=True)
                server.wait()
    os.wait()
"""
EDITING_KEYS = [*"1112220r[]s", "Enter", "Delete", "Control+z", "Control+y", "ArrowDown", "ArrowUp"]
OTHER_KEYS = [SECOND, SECOND, "ArrowRight", "Escape", "Escape", ",", ".", "Shift+S", "Shift+B"]


class Server:
    def __init__(self, directory):
        self.process = subprocess.Popen(
            [sys.executable, "-c", SERVER_SCRIPT],
            cwd=directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
        )  # fmt: skip
        self.start()

    def start(self):
        print(file=self.process.stdin, flush=True)
        self.pid, self.url = self.process.stdout.readline().split()

    def kill(self):
        os.kill(int(self.pid), signal.SIGKILL)

    def close(self):
        self.kill()
        self.process.communicate()


def perform_action(action, rng, page, server, path, copies):
    """Perform `action` with random details. Return whether it may change labels."""
    y = rng.choice([LABELS_Y, LABELS_Y, MODEL_Y])
    mode = page.get_attribute("#hints", "data-mode")
    match action:
        case "edit" | "key":
            key = rng.choice(EDITING_KEYS if action == "edit" else OTHER_KEYS)
            send_keys(page, key)
            return action == "edit" or (mode == "marking" and key in ("Shift+S", "Shift+B"))
        case "click":
            click_timeline(page, rng.randrange(SECONDS - 1), y)
        case "drag":
            drag_timeline(page, *rng.sample(range(SECONDS), 2), y)
            return mode in ("label", "adjusting")
        case "reload":
            load_page(page)
        case "kill":
            server.kill()
            server.start()
            load_page(page, server.url)
        case "file" if page.is_visible("#outside-change"):
            load_page(page)
            page.click(f"#resolve-{rng.choice(['combine', 'file', 'page'])}")
            return True
        case "file":
            path.write_text(rng.choice(copies).replace(",", ";"))
    return False


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
def test_no_label_changes_unnamed_and_every_state_can_be_restored(browser, tmp_path):
    cache, path = write_project(tmp_path), tmp_path / "labels.csv"
    rng, actions = random.Random(1), list(Counter(ACTION_COUNTS).elements())
    states, copies = {}, []
    with (
        closing(Server(tmp_path)) as server,
        closing(LabelDatabase(tmp_path / ".labels.csv.annotate")) as database,
        open_page(browser, server.url) as page,
    ):
        send_keys(page, "c")
        page.keyboard.type("dig\nrun\n\n")
        send_keys(page, "1", SECOND, "1", "2", SECOND, "2")
        states[4] = database.read_intervals(4)
        for action in rng.sample(actions, len(actions)):
            copies += [text for text in [path.read_text()] if ";" not in text]
            may_edit = perform_action(action, rng, page, server, path, copies)
            send_keys(page)
            revisions = database.read_revisions()[max(states) :]
            assert may_edit or not revisions
            for revision in revisions:
                before, after = states[max(states)], database.read_intervals(revision.id)
                check_revision_names_losses(before, after, revision.description)
                assert revision.description in page.inner_text("#last-edit")
                states[revision.id] = after
    assert len(states) > 5, "the actions made too few edits to test anything"
    with open_files(cache, path) as files:
        for version, expected in states.items():
            files.store.restore(version)
            assert files.store.labels == files.store.group_intervals(expected)
