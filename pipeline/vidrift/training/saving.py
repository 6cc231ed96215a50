"""The last step of training: writes a run directory atomically."""

import itertools
import logging
import math
import platform
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from vidrift import __version__
from vidrift.cache.pairing import make_paired_record
from vidrift.cache.provenance import TrainingRecord
from vidrift.cache.track import FULL_SPAN
from vidrift.errors import VidriftError
from vidrift.files import TEMPORARY_SUFFIX, PathLike, write_atomically, write_csv, write_json
from vidrift.heads import get_head_name
from vidrift.model_selection.grouping import make_training_record
from vidrift.model_selection.results import Evaluation
from vidrift.report.page import write_report
from vidrift.report.run_tables import make_run_tables
from vidrift.runs import serialization
from vidrift.runs.run import CLIPS, HELD_OUT, METADATA_FILE, RUN_FORMAT, Run
from vidrift.segmentation.timeline import MAX_SECONDS, MIN_SECONDS, TIME_DIGITS
from vidrift.training.fitting import FitResult

logger = logging.getLogger(__name__)

DEFAULT_PARENT = Path("runs")
LIBRARIES = ("torch", "numpy", "scikit-learn")


def save_run(fitted: FitResult, out: PathLike | None = None) -> Run:
    """Write the fitted heads, their scores and the report. The directory appears atomically.

    Args:
        fitted: The result of `fit`.
        out: The run's directory, by default runs/NAME-TIME. An existing run there is renamed.

    Returns:
        The saved run.

    Raises:
        VidriftError: If `out` contains anything but a run, or cannot be written.

    Example:
        >>> from vidrift.training import cross_validate, fit
        >>> run = save_run(fit(cross_validate("features", "mean")), "runs/second")
    """
    evaluation, data = fitted.validation.evaluation, fitted.validation.data
    # The random suffix distinguishes runs that are saved in the same second.
    name = f"{data.manifest.name}-{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
    path = check_output_directory(out or DEFAULT_PARENT / name)
    options = fitted.validation.options | {"keep_all": fitted.keep_all}
    records = [data.dataset.provenance.backbone_record, make_training_record(fitted.dataset)]
    all_caches = [cache for features in data.features for cache in features.caches]
    records.append(make_paired_record(all_caches, fitted.dataset.clips))
    clips = {
        "manifest": replace(data.manifest, clips=data.dataset.clips).to_json(),
        "fitted_on": TrainingRecord.merge(records).to_json(),
    }
    versions = {"vidrift": __version__, "python": platform.python_version()}
    with _build_atomically(path) as directory:
        description: dict[str, Any] = {
            "format": RUN_FORMAT,
            "created": datetime.now(UTC).isoformat(),
            "versions": versions | {library: version(library) for library in LIBRARIES},
            "classes": evaluation.classes,
            "multi_label": not evaluation.target_type.is_exclusive,
            "split": evaluation.description,
            "notes": evaluation.notes,
            "caveat": evaluation.caveat,
            "best": evaluation.best_head,
            "selection_metric": evaluation.selection_metric,
            "results": [result.to_json() for result in evaluation.results],
            "options": options,
            "models": _write_models(directory, fitted),
            "typical_clip": _measure_median_clip(fitted),
        }
        if evaluation.timelines and data.steps:
            description["typical_clip"]["steps"] = data.steps.clip_steps
            description["test_recordings"] = evaluation.timelines.videos
        write_json(directory / METADATA_FILE, description)
        write_json(directory / CLIPS, clips, None)
        _write_scores(directory, evaluation)
        write_report(directory, evaluation, name=path.name, options=options)
    return Run(path)


def check_output_directory(out: PathLike) -> Path:
    """Return `out` as a path, if a run can be saved there without losing other files."""
    path, option = Path(out).expanduser(), f"`out={str(out)!r}`"
    is_occupied = path.is_file() or (path.is_dir() and any(path.iterdir()))
    if is_occupied and not (path / METADATA_FILE).exists():
        raise VidriftError(f"{option} exists and is not a run. Pass a new or empty directory.")
    if path.name in ("", "..") or path.resolve() == Path.cwd():
        raise VidriftError(f"{option} is the working directory. Pass a subdirectory.")
    return path


@contextmanager
def _build_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary directory that is then renamed to `path`. A run there becomes `path`.N."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        yield temporary
        if (path / METADATA_FILE).exists():
            backups = (path.with_name(f"{path.name}.{index}") for index in itertools.count(1))
            backup = path.rename(next(name for name in backups if not name.exists()))
            logger.info(f"The previous {path} was renamed to {backup}.")
        elif path.exists():
            path.rmdir()
        temporary.rename(path)
    except OSError as error:
        raise VidriftError(f"Cannot write {path}: {error.strerror}. Change `out`.") from error
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def _write_models(directory: Path, fitted: FitResult) -> dict[str, Any]:
    """Write each fitted head with its backbones' assets, and return their entries for run.json."""
    validation, entries = fitted.validation, {}
    for index, (label, head, features) in enumerate(validation.candidates):
        if label not in fitted.heads:
            continue
        name = re.sub(r"[^\w-]", "_", get_head_name(head.get_inner_head()))  # Windows rejects ":"
        fitted.heads[label].save(path := directory / "models" / f"{index}-{name}.safetensors")
        calibration = fitted.heads[label].get_calibration() or validation.calibrations[label]
        scaling = fitted.join_scalings[label]
        caches = validation.data.features[features].caches
        for cache in caches:
            if cache.directory.backbone.exists():
                target = directory / "backbones" / cache.recipe.digest
                shutil.copytree(cache.directory.backbone, target, dirs_exist_ok=True)
        entries[label] = {
            "file": path.name,
            "calibration": calibration.to_json(),
            "reference": serialization.write_reference(path.parent, fitted.references[label]),
            "join_scaling": scaling and scaling.to_json(),
            "recipes": [cache.recipe.to_json() for cache in caches],
            "caches": [str(cache.path) for cache in caches],
        }
    return entries


def _measure_median_clip(fitted: FitResult) -> dict[str, float]:
    """Return the median training clip's seconds and steps: the default size of a sliding window."""
    cache, clips = fitted.validation.data.features[0].caches[0], fitted.dataset.clips
    starts, ends = np.array([clip.interval or FULL_SPAN for clip in clips]).T
    ends = np.minimum(ends, [cache.get_track(clip).duration or math.inf for clip in clips])
    steps = [len(cache.get_step_range(clip)) for clip in clips]
    seconds = float(np.clip(np.median(ends - starts), MIN_SECONDS, MAX_SECONDS))
    return {"seconds": round(seconds, TIME_DIGITS), "steps": round(np.median(steps))}


def _write_scores(directory: Path, evaluation: Evaluation) -> None:
    arrays = {"tested": evaluation.tested, "split_numbers": evaluation.split_numbers}
    if evaluation.timelines:
        arrays |= serialization.get_timeline_arrays(evaluation.timelines)
    else:
        arrays |= serialization.flatten_arrays(
            map(serialization.get_result_arrays, evaluation.results)
        )
    write_atomically(directory / HELD_OUT, save(arrays))
    for name, table in make_run_tables(evaluation).items():
        write_csv(directory / name, table)
