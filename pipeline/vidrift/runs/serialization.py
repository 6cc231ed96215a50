"""The stored form of a run's parts. Keys are explicit, so that renaming code changes none."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load, save

from vidrift.cache.hashing import hash_bytes
from vidrift.errors import VidriftError
from vidrift.files import write_atomically
from vidrift.model_selection.calibration import Calibration
from vidrift.model_selection.near_duplicates import NearDuplicateIndex
from vidrift.model_selection.novelty import NoveltyDetector
from vidrift.model_selection.results import HeldOutTimelines, Result
from vidrift.schema import get_field, get_list

INDEX_KEYS = ("center", "projection", "prototypes", "radii", "signatures")
NOVELTY_KEYS = ("means", "deviations", "weights")
# The arguments of `train` that a run stores. Others, such as `scheduler`, are never read from it.
OPTION_KEYS = (
    "cache", "head", "settings", "labels", "merge_labels", "group_by", "split", "protocol", "folds",
    "repeats", "metric", "window", "hop", "join", "partial", "keep_all", "seed", "columns",
    "task",
)  # fmt: skip


class TrainingReference(NamedTuple):
    """A saved model's summary of its training clips' features."""

    near_duplicates: NearDuplicateIndex
    novelty: NoveltyDetector


def deserialize_options(stored: dict[str, Any]) -> dict[str, Any]:
    for key in ("window", "hop"):
        get_field(stored, key, float, optional=True)
    for head in get_field(stored, "head", list):  # a name, or an instance's name and settings
        if not isinstance(head, str):
            get_field(head, "name", str)
    return {key: value for key, value in stored.items() if key in OPTION_KEYS}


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


def set_result_arrays(result: Result, arrays: dict[str, np.ndarray], multi_label: bool) -> None:
    result.logits = arrays["logits"]
    result.loss_by_epoch = arrays.get("loss_by_epoch")
    result.test_accuracy_by_epoch = arrays.get("test_accuracy_by_epoch")
    if "predicted" in arrays:
        result.probabilities, result.predicted = arrays["probabilities"], arrays["predicted"]
    else:  # format 1 scored uncalibrated outputs
        calibration = Calibration.make_identity(multi_label)
        result.probabilities = calibration.predict_proba(result.logits)
        result.predicted = calibration.select_labels(result.probabilities)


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


def serialize_calibration(calibration: Calibration) -> dict[str, Any]:
    return {
        "slope": calibration.slope,
        "offset": calibration.offset,
        "thresholds": calibration.thresholds,
        "duration_scales": calibration.duration_scales,
    }


def deserialize_calibration(stored: Any, class_count: int) -> Calibration:
    def get_values(key: str, optional: bool = False) -> Any:
        values = get_list(stored, key, float, optional=optional)
        if values is not None and len(values) not in (1, class_count):
            raise VidriftError(f'"{key}" must have 1 or {class_count} items, not {len(values)}.')
        return values and list(values)

    return Calibration(
        get_values("slope"),
        get_values("offset"),
        get_values("thresholds", optional=True),
        get_values("duration_scales", optional=True),
    )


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
