"""Synthetic videos whose class is their color, and a command runner."""

import numpy as np
from typer.testing import CliRunner

from vidrift.cli import app
from vidrift.video import write_video

FPS = 10
SMALL_BACKBONE_OPTIONS = {"backbone": "resnet18", "size": 64, "precision": "fp32", "workers": 1}
COLORS = {"red": (220, 30, 30), "blue": (30, 30, 220), "green": (30, 200, 30)}


def write_scene_video(path, seconds, events, seed):
    """Write a gray scene. During each (color, start, end) event, one band has that color."""
    rng = np.random.default_rng(seed)
    scene = np.kron(rng.integers(100, 150, (4, 4, 1)), np.ones((16, 16, 3)))

    def draw_frame(time):
        image = scene + rng.normal(0, 2, scene.shape)
        for color, start, end in events:
            if start <= time < end:
                top = 4 + 19 * list(COLORS).index(color)
                image[top : top + 18] = COLORS[color]
        return image.astype(np.uint8)

    write_video(path, (draw_frame(n / FPS) for n in range(round(seconds * FPS))), FPS)
    return path


def write_csv(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def get_score_matrix(predictions):
    return np.array([[item.scores[name] for name in sorted(item.scores)] for item in predictions])
