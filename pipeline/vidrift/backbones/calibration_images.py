"""Synthetic images for calibrating int8, and for comparing an optimized network with fp32.

They follow the dead leaves model: overlapping shapes at all scales, whose statistics resemble those
of photographs. No frame of the user's is involved, so the calibration is independent of the data.
"""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter


def make_calibration_images(count: int, size: int, seed: int) -> np.ndarray:
    """Return (count, size, size, 3) uint8 images."""
    rng = np.random.default_rng(seed)
    return np.stack([_draw_dead_leaves(size, rng) for _ in range(count)])


def _draw_dead_leaves(size: int, rng: np.random.Generator) -> np.ndarray:
    image = Image.new("RGB", (size, size), (128, 128, 128))
    canvas = ImageDraw.Draw(image)
    saturation, shape_count = rng.uniform(0.1, 1), int(rng.integers(30, 600))
    for radius in np.sort(size * 0.4 * rng.uniform(0.12, 1, shape_count) ** 3)[::-1]:
        center, extent = rng.uniform(0, size, 2), radius * rng.uniform(0.2, 1.8, 2)
        color = saturation * rng.uniform(0, 255, 3) + (1 - saturation) * rng.uniform(0, 255)
        draw_shape = canvas.ellipse if rng.random() < 0.6 else canvas.rectangle
        draw_shape([*(center - extent), *(center + extent)], fill=tuple(color.astype(int).tolist()))
    image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.5)))
    noise = rng.normal(0, rng.uniform(0, 6), (size, size, 1))
    return (np.asarray(image) + noise).clip(0, 255).astype(np.uint8)
