"""Prior knowledge for decoding recordings that each show one run of a fixed procedure."""

from dataclasses import dataclass

import numpy as np

POSITION_BINS = 50
MIN_AGREEMENT = 1.15  # the mean ratio of the predicted classes, which is 1 in a random order
MAX_SPEED_RATIO = 1.6
MAX_LENGTH_RATIO = 3  # a recording that differs more from the median is not one run


@dataclass(frozen=True)
class Script:
    ratios: np.ndarray  # (POSITION_BINS, classes): a class's frequency there, over its mean
    median_length: float  # of the training recordings, in steps
    min_speed: float = 1.0  # below 1, steps are skipped, so it suits only long events

    def apply(self, probabilities: np.ndarray, steps: np.ndarray, length: int) -> np.ndarray:
        """Weight the `probabilities` of `steps` by position, and resample them to the usual speed.

        `length` is that of the recording. One that does not follow the script is left unchanged.
        """
        speed = self.median_length / length
        if not 1 / MAX_LENGTH_RATIO <= speed <= MAX_LENGTH_RATIO:
            return probabilities
        weighted: np.ndarray = probabilities * self.ratios[steps * POSITION_BINS // length]
        if weighted.sum() < MIN_AGREEMENT * len(steps):
            return probabilities
        count = max(int(len(steps) * min(max(speed, self.min_speed), MAX_SPEED_RATIO)), 1)
        return resample_rows(weighted / weighted.sum(1, keepdims=True), count)


def resample_rows(rows: np.ndarray, count: int) -> np.ndarray:
    """Return the nearest row at each of `count` evenly spaced positions."""
    return rows[(2 * np.arange(count) + 1) * len(rows) // (2 * count)]
