"""Tone mapping of HDR video (PQ and HLG, ITU-R BT.2100) to SDR BT.709.

Each pixel is mapped independently, so a frame's result does not depend on other frames.
"""

from functools import cache

import numpy as np
from PIL import Image, ImageFilter

PQ, HLG = 16, 18  # transfer characteristics, as numbered in ITU-T H.273
REFERENCE_WHITE = 203.0  # cd/m², ITU-R BT.2408
_KNEE = 0.6  # as a fraction of reference white; lower luminances are unchanged
_LUMA_2020 = np.array([0.2627, 0.6780, 0.0593])
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
_LUT_SIZE = 52  # every fifth code value


def apply_tone_mapping(rgb: np.ndarray, transfer: int, is_wide_gamut: bool) -> np.ndarray:
    return np.asarray(Image.fromarray(rgb).filter(_build_lut(transfer, is_wide_gamut)))


def _apply_pq_eotf(signal: np.ndarray) -> np.ndarray:
    root = signal ** (1 / 78.84375)
    ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
    return 10_000 * ratio ** (1 / 0.1593017578125)


def _apply_hlg_eotf(signal: np.ndarray) -> np.ndarray:
    """Return the luminance on a display with a peak of 1,000 cd/m²."""
    log_segment = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, log_segment)
    return 1000 * scene * (scene @ _LUMA_2020)[..., None] ** 0.2


@cache
def _build_lut(transfer: int, is_wide_gamut: bool) -> ImageFilter.Color3DLUT:
    codes = np.linspace(0, 1, _LUT_SIZE)
    signal = np.stack(np.meshgrid(codes, codes, codes, indexing="ij")[::-1], axis=-1)
    linear = (_apply_pq_eotf if transfer == PQ else _apply_hlg_eotf)(signal) / REFERENCE_WHITE
    if is_wide_gamut:
        linear = np.maximum(linear @ _BT2020_TO_BT709.T, 0)
    # Compress highlights. Scaling all three channels by one factor preserves the hue.
    peak = np.maximum(linear.max(axis=-1, keepdims=True), _KNEE)
    excess = (peak - _KNEE) / (1 - _KNEE)
    linear *= (_KNEE + (1 - _KNEE) * excess / (1 + excess)) / peak
    return ImageFilter.Color3DLUT(_LUT_SIZE, (linear ** (1 / 2.4)).astype(np.float32))
