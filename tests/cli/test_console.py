import re
import threading
import time

import pytest

from vidrift.cli import console
from vidrift.progress import report_progress, track_progress


@pytest.mark.parametrize(
    ("completed", "total", "elapsed", "expected"),
    [
        (0, 25, 90, "0 of 25 folds in 90 s"),
        (1, 25, 300, "1 of 25 folds in 5 min, 5 min each, about 2 h 0 min left"),
        (999, 1000, 10, "999 of 1,000 folds in 10 s, 99.9/s, about 1 s left"),
        (30, 25, 60, "30 of 25 folds in 60 s, 2 s each"),
    ],
)
def test_progress_never_rounds_a_positive_value_to_zero(completed, total, elapsed, expected):
    assert console.format_progress(completed, total, elapsed, "folds") == expected


def test_redirected_progress_is_logged_periodically_without_advancing(monkeypatch):
    lines, thread_count = [], threading.active_count()
    monkeypatch.setattr(console, "LOG_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(console.stderr, "print", lines.append)
    with report_progress(console.ProgressDisplay()), track_progress("Evaluating", 2, "folds"):
        deadline = time.monotonic() + 5
        while len(lines) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
    assert len(lines) >= 2
    assert all(re.fullmatch(r"Evaluating: 0 of 2 folds in \d+ s", line) for line in lines)
    assert threading.active_count() <= thread_count
