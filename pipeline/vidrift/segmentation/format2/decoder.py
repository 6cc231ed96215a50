"""Combines the script and the semi-Markov search of a stored head."""

from collections.abc import Mapping, Sequence

import numpy as np

from vidrift.segmentation.decoding import PooledDecoder
from vidrift.segmentation.format2.script import Script, resample_rows
from vidrift.segmentation.format2.semi_markov import SemiMarkovDecoder

SEARCH_KEYS = ("durations", "tail_slopes", "transitions", "offsets", "uncertainties")


class Format2Decoder(PooledDecoder):
    """`arrays` are those of a stored head, and "decoder.pool"."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = {k: v for k, v in arrays.items() if k.startswith(("decoder", "script."))}
        self.pool = int(arrays["decoder.pool"])
        weight, min_weight = arrays["decoder_weights"].tolist()
        tables = {key: arrays[f"decoder.{key}"] for key in SEARCH_KEYS}
        self._search = SemiMarkovDecoder(**tables, weight=weight, min_weight=min_weight)
        self._script = None
        if "script.ratios" in arrays:
            self._script = Script(arrays["script.ratios"], *arrays["script.limits"].tolist())

    def to_arrays(self) -> dict[str, np.ndarray]:
        return dict(self._arrays)

    def decode(
        self, sequences: Sequence[np.ndarray], locations: Sequence[tuple[int, int]] = ()
    ) -> list[np.ndarray]:
        evidence = list(sequences)
        if self._script:
            for index, (start, length) in enumerate(locations):
                steps = self.pool * (start // self.pool + np.arange(len(evidence[index])))
                evidence[index] = self._script.apply(evidence[index], steps, length)
        return list(map(resample_rows, self._search.decode(evidence), map(len, sequences)))
