"""Restores a decoder from its arrays, without torch or scikit-learn."""

from collections.abc import Mapping

import numpy as np

from vidrift.segmentation.decoding import PooledDecoder, StepDecoder
from vidrift.segmentation.format2.decoder import Format2Decoder


def load_decoder(arrays: Mapping[str, np.ndarray]) -> PooledDecoder:
    """Invert `PooledDecoder.to_arrays`."""
    if "decoder.durations" in arrays:
        return Format2Decoder(arrays)
    pool = int(arrays["decoder.pool"])
    return StepDecoder(arrays["decoder.offsets"], arrays["decoder.switch_costs"], pool)
