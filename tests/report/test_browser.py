"""The pages in headless Chromium, served from this process so that every request is recorded."""

import os
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import numpy as np
import pytest

from tests.report.helpers import UNUSUAL_NAMES, ParsedPage, make_evaluation, write_test_report
from vidrift.report.comparison import Comparison

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --enable-logging=stderr --dump-dom"
)


class PageLoad(NamedTuple):
    page: ParsedPage
    requests: list[str]
    blocked: list[str]  # by the page's content security policy


@pytest.fixture
def load_page(tmp_path):
    chromium = shutil.which("chromium")
    if chromium is None:
        assert not os.environ.get("VIDRIFT_TEST_EVERYTHING"), "chromium is not on PATH"
        pytest.skip("needs chromium on PATH")
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    def open_page(path):
        root_flags = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        url = f"http://127.0.0.1:{server.server_port}/{path.name}"
        process = subprocess.run(
            [chromium, *FLAGS.split(), *root_flags, f"--user-data-dir={tmp_path}/profile", url],
            capture_output=True, encoding="utf-8", timeout=120, check=True,
        )  # fmt: skip
        blocked = [
            line for line in process.stderr.splitlines() if "Content Security Policy" in line
        ]
        return PageLoad(ParsedPage(process.stdout), requests, blocked)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield open_page
        server.shutdown()


def assert_no_active_content(loaded, path):
    assert loaded.requests == [f"/{path.name}"]
    assert not loaded.blocked
    assert all(url.startswith("data:") for url in loaded.page.urls)
    assert not loaded.page.tags & {"b", "script"}


@pytest.mark.parametrize(("classes", "multi_label"), [(2, False), (157, False), (157, True)])
def test_names_are_escaped_and_the_page_makes_no_requests(
    tmp_path, load_page, classes, multi_label
):
    evaluation = make_evaluation(classes, 8, multi_label, heads=("mean", UNUSUAL_NAMES[0]))
    evaluation.results[1].loss_by_epoch = np.linspace(2, 1, 5)
    path = write_test_report(tmp_path, evaluation, name=UNUSUAL_NAMES[4], labels=UNUSUAL_NAMES[0])
    loaded = load_page(path)
    assert_no_active_content(loaded, path)
    assert {*evaluation.classes, UNUSUAL_NAMES[4]} <= set(loaded.page.texts)
    assert any(text in loaded.page.texts for text in (clip.id for clip in evaluation.clips))


def test_a_comparison_escapes_run_names(tmp_path, load_page):
    path = tmp_path / "compared.html"
    Comparison({name: make_evaluation() for name in UNUSUAL_NAMES}).write(path)
    loaded = load_page(path)
    assert_no_active_content(loaded, path)
    assert set(UNUSUAL_NAMES) <= set(loaded.page.texts)


def test_an_injected_request_is_blocked_by_the_content_security_policy(tmp_path, load_page):
    path = write_test_report(tmp_path, make_evaluation())
    html = path.read_text(encoding="utf-8").replace("<main>", '<main><img src="/other.png">')
    path.write_text(html, encoding="utf-8")
    loaded = load_page(path)
    assert loaded.requests == ["/report.html"]
    assert "/other.png" in loaded.blocked[0]
