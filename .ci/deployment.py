"""Checks that exported presets give their runs' labels and timelines in the light install.

Run it with the full install's interpreter.
"""

import json
import os
import subprocess
import sys
import tempfile
import venv
from contextlib import chdir
from pathlib import Path

import numpy as np

import vidrift
from vidrift.video import write_video

CHECKOUT = Path(__file__).resolve().parents[1]
FPS = 4
COLORS = {"red": (220, 30, 30), "blue": (30, 30, 220)}
EVENTS = [(("red", "blue")[n % 2], 1 + 4 * n, 3 + 4 * n) for n in range(6)]
# The run reads the features of new.mp4 from its cache, and the exported model computes them.
RECORDINGS = [
    ("day.mp4", "train", 24, EVENTS),
    ("new.mp4", "test", 8, [("blue", 1, 3), ("red", 5, 7)]),
]
PROBABILITY_TOLERANCE = 0.01
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}


def create_light_install(directory: Path) -> Path:
    """Install as docs/deployment.md does, and return the `vidrift` program."""
    venv.create(directory)
    python = directory / "bin/python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-compile"]
    for arguments in (["-r", CHECKOUT / "requirements-predict.txt"], ["--no-deps", CHECKOUT]):
        subprocess.run([*install, *arguments], check=True, env=ENVIRONMENT)
    packages = {path.name for path in directory.glob("lib/python*/site-packages/*")}
    assert "onnxruntime" in packages and not packages & {"torch", "sklearn"}, packages
    return directory / "bin/vidrift"


def write_recording(path: str, seconds: int, events: list[tuple[str, int, int]]) -> None:
    """During each event, a square of its color crosses a fixed scene."""
    scene = np.kron(np.random.default_rng(0).integers(90, 160, (6, 8, 1)), np.ones((16, 16, 3)))
    frames = np.repeat(scene[None].astype(np.uint8), seconds * FPS, 0)
    for color, start, end in events:
        for index, frame in enumerate(frames[start * FPS : end * FPS]):
            frame[30:70, 10 * index : 10 * index + 40] = COLORS[color]
    write_video(path, frames, FPS)


def predict_with(program: Path, *arguments: str) -> dict:
    command = [program, "predict", "model.onnx", "new.mp4", "--cache", "none", "--json", *arguments]
    (document,) = json.loads(subprocess.check_output(command, env=ENVIRONMENT))
    return document


def compare_labels(program: Path, model: "vidrift.inference.Model") -> None:
    actual, expected = predict_with(program), model.predict("new.mp4")
    assert (actual["label"], actual["unfamiliar"]) == (expected.label, expected.unfamiliar), actual
    scores = [actual["scores"][name] for name in expected.scores]
    np.testing.assert_allclose(scores, list(expected.scores.values()), atol=PROBABILITY_TOLERANCE)
    print(f"  label: {expected}", flush=True)


def compare_timelines(program: Path, model: "vidrift.inference.Model") -> None:
    actual = predict_with(program, "--timeline", "--closed-set")["intervals"]
    expected = model.timeline("new.mp4", closed_set=True).intervals
    spans = [(item["start"], item["end"], item["label"]) for item in actual]
    assert len(spans) > 1 and spans == [item[:3] for item in expected], (actual, expected)
    np.testing.assert_allclose(
        [item["probability"] for item in actual],
        [item.probability for item in expected],
        atol=PROBABILITY_TOLERANCE,
    )
    print(f"  timeline: {spans}", flush=True)


def main() -> None:
    program = create_light_install(Path("light").absolute())
    rows = ["path,split,label,start,end"]
    for path, split, seconds, events in RECORDINGS:
        write_recording(path, seconds, events)
        rows += [f"{path},{split},{label},{start},{end}" for label, start, end in events]
    Path("events.csv").write_text("\n".join(rows))
    for preset in ("fast", "balanced"):
        print(preset, flush=True)
        cache = vidrift.extract("events.csv", preset=preset, whole=True, precision="fp32")
        for head, task, compare_results in [
            ("mean", "classification", compare_labels),
            (None, "segmentation", compare_timelines),
        ]:
            run = vidrift.train(cache, head, task=task)
            model = vidrift.load_model(run)
            model.export_onnx("model.onnx", with_backbone=True)
            assert sys.prefix.encode() not in Path("model.onnx").read_bytes()
            compare_results(program, model)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        main()
