"""The stored form of a run's parts. Keys are explicit, so that renaming code changes none."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load, save

from vidrift.cache.hashing import hash_bytes
from vidrift.errors import VidriftError
from vidrift.files import write_atomically
from vidrift.model_selection.near_duplicates import NearDuplicateIndex
from vidrift.model_selection.novelty import NoveltyDetector
from vidrift.model_selection.results import HeldOutTimelines, Result
from vidrift.model_selection.target_types import TargetType

INDEX_KEYS = ("center", "projection", "prototypes", "radii", "signatures")
NOVELTY_KEYS = ("means", "deviations", "weights")


class TrainingReference(NamedTuple):
    """A saved model's summary of its training clips' features."""

    near_duplicates: NearDuplicateIndex
    novelty: NoveltyDetector


def flatten_arrays(groups: Iterable[Mapping[str, np.ndarray | None]]) -> dict[str, np.ndarray]:
    """Return the arrays of all `groups` under the keys "INDEX.NAME", for one safetensors file."""
    return {
        f"{index}.{name}": np.ascontiguousarray(array)
        for index, arrays in enumerate(groups)
        for name, array in arrays.items()
        if array is not None
    }


def unflatten_arrays(arrays: Mapping[str, np.ndarray]) -> dict[int, dict[str, np.ndarray]]:
    """Invert `flatten_arrays`. Keys without an index are ignored."""
    groups: dict[int, dict[str, np.ndarray]] = {}
    for key, array in arrays.items():
        index, _, name = key.partition(".")
        if index.isdecimal():
            groups.setdefault(int(index), {})[name] = array
    return groups


def get_result_arrays(result: Result) -> dict[str, np.ndarray | None]:
    return {
        "logits": result.logits,
        "probabilities": result.probabilities,
        "predicted": result.predicted,
        "loss_by_epoch": result.loss_by_epoch,
        "test_accuracy_by_epoch": result.test_accuracy_by_epoch,
    }


def set_result_arrays(
    result: Result, arrays: dict[str, np.ndarray], target_type: TargetType
) -> None:
    result.logits = arrays["logits"]
    result.loss_by_epoch = arrays.get("loss_by_epoch")
    result.test_accuracy_by_epoch = arrays.get("test_accuracy_by_epoch")
    if "predicted" in arrays:
        result.probabilities, result.predicted = arrays["probabilities"], arrays["predicted"]
    else:  # format 1 scored uncalibrated outputs
        calibration = target_type.make_identity_calibration()
        result.probabilities = calibration.compute_outputs(result.logits)
        result.predicted = calibration.make_decisions(result.probabilities)


def get_timeline_arrays(timelines: HeldOutTimelines) -> dict[str, np.ndarray]:
    arrays = flatten_arrays({"intervals": values} for values in timelines.predicted.values())
    return arrays | {"scored_spans": timelines.scored, "true_intervals": timelines.true}


def make_timelines(
    arrays: Mapping[str, np.ndarray], videos: list[str], heads: Iterable[str], class_count: int
) -> HeldOutTimelines:
    """Invert `get_timeline_arrays`. Raises KeyError or ValueError if `arrays` are invalid."""
    predicted = {head: arrays[f"{index}.intervals"] for index, head in enumerate(heads)}
    scored, true = arrays["scored_spans"], arrays["true_intervals"]
    rows = np.concatenate([scored, true, *predicted.values()])
    if not ((rows >= 0) & (rows < [len(videos), np.inf, np.inf, class_count])).all():
        raise ValueError("An interval is out of range.")
    return HeldOutTimelines(videos, scored, true, predicted)


def write_reference(directory: Path, reference: TrainingReference) -> str:
    """Write the reference under the digest of its bytes, and return the file's name."""
    novelty = reference.novelty
    moments = (novelty.means.astype(np.float16), novelty.deviations.astype(np.float16))
    values = (*reference.near_duplicates, *moments, novelty.weights)
    arrays = zip((*INDEX_KEYS, *NOVELTY_KEYS), map(np.ascontiguousarray, values), strict=True)
    data = save(dict(arrays))
    write_atomically(path := directory / f"{hash_bytes(data)}.reference", data)
    return path.name


def read_reference(path: Path, remedy: str) -> TrainingReference:
    if not path.is_file() or hash_bytes(data := path.read_bytes()) != path.stem:
        raise VidriftError(f"{path} is missing or corrupt. {remedy}")
    arrays = load(data)
    return TrainingReference(
        NearDuplicateIndex(*(arrays[key] for key in INDEX_KEYS)),
        NoveltyDetector(*(arrays[key].astype(np.float32) for key in NOVELTY_KEYS)),
    )
