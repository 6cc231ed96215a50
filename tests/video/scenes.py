"""Synthetic fixed-camera scenes whose subject has a known box."""

import numpy as np
from PIL import Image

WIDTH, HEIGHT, SUBJECT_SIZE = 192, 108, 20


def make_texture(width, height, cell_size, low, high, seed):
    cells = np.random.default_rng(seed).integers(
        low, high, (height // cell_size, width // cell_size, 3), np.uint8
    )
    return np.array(Image.fromarray(cells).resize((width, height), Image.Resampling.BILINEAR))


BACKGROUND = make_texture(WIDTH, HEIGHT, 12, 120, 180, seed=0)
SUBJECT = make_texture(SUBJECT_SIZE, SUBJECT_SIZE, 4, 0, 110, seed=1)


def render_scene(*positions):
    """Return the background with a subject at each (left, top)."""
    frame = BACKGROUND.copy()
    for left, top in positions:
        frame[top : top + SUBJECT_SIZE, left : left + SUBJECT_SIZE] = SUBJECT
    return frame


def compute_position(seconds):
    """Return the (left, top) of a subject that circles the scene every 9 seconds."""
    angle = 2 * np.pi * seconds / 9
    return round(86 + 60 * np.cos(angle)), round(44 + 30 * np.sin(angle))
