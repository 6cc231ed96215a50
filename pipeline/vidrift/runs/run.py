"""A run directory: settings, scores, held-out predictions and fitted heads."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import load_file

from vidrift.cache.joining import JoinScaling
from vidrift.cache.provenance import TrainingRecord
from vidrift.datasets import Manifest
from vidrift.errors import VidriftError, check_choice, check_number, format_suggestion
from vidrift.files import PathLike, read_json
from vidrift.model_selection.results import METRIC_TITLES, Evaluation, Result
from vidrift.model_selection.target_types import CLASSIFICATION, TASKS, Calibration, get_target_type
from vidrift.recipe import Recipe
from vidrift.runs import serialization
from vidrift.runs.options import deserialize_options
from vidrift.schema import get_field, get_list, locate_errors

logger = logging.getLogger(__name__)

RUN_FORMAT = 3
METADATA_FILE, CLIPS, HELD_OUT = "run.json", "clips.json", "held_out.safetensors"
REMEDY = "Restore the run from a copy, or train again."


@dataclass(frozen=True)
class SavedModel:
    """The files, calibration and feature recipes of a fitted head."""

    file: Path
    calibration: Calibration
    recipes: list[Recipe]  # several if their features are joined
    backbones: list[Path]  # each recipe's assets
    caches: list[Path]  # the caches that it was trained on
    reference_file: Path | None  # None in format 1
    join_scaling: JoinScaling | None = None


class Run:
    """A saved training run, as `train` and `open_run` return it.

    Attributes:
        path: The run's directory.
        description: The contents of its run.json.
        options: The arguments of `train` that repeat this run.
        task: "classification", "regression" or "segmentation".

    Example:
        >>> run = vidrift.train("features", ["mean", "motion"])
        >>> run.evaluation.best.mean, [result["head"] for result in run.results]
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.description: dict[str, Any] = read_json(path / METADATA_FILE, REMEDY)
        with locate_errors(path / METADATA_FILE, REMEDY):
            version = get_field(self.description, "format", int)
        if version > RUN_FORMAT:
            raise VidriftError(
                f"{path} has run format {version}; this vidrift reads up to {RUN_FORMAT}. "
                "Upgrade vidrift."
            )
        with locate_errors(path / METADATA_FILE, REMEDY):
            self._parse_description(self.description)

    def _parse_description(self, stored: dict[str, Any]) -> None:
        self.options = deserialize_options(get_field(stored, "options", dict))
        self.task: str = self.options.get("task") or CLASSIFICATION
        check_choice('"task"', self.task, TASKS)
        self.target_type = get_target_type(get_field(stored, "multi_label", bool), self.task)
        class_count = len(get_list(stored, "classes", str))
        results = get_field(stored, "results", list)
        self._results = [Result.from_json(result, class_count) for result in results]
        self._models = {
            head: self._parse_model(model, class_count)
            for head, model in get_field(stored, "models", dict).items()
        }
        heads = [result.head for result in self._results if result.head in self._models]
        check_choice('"best"', get_field(stored, "best", str), heads)
        metric = get_field(stored, "selection_metric", str, optional=True)
        self._selection_metric = metric or self._results[0].metric.lower()
        check_choice('"selection_metric"', self._selection_metric, METRIC_TITLES)
        for key in ("created", "split"):
            get_field(stored, key, str)
        get_list(stored, "notes", str)
        get_field(stored, "caveat", str, optional=True)
        get_list(stored, "test_recordings", str, optional=True)
        for key in ("seconds", "steps"):
            check_number(key, get_field(get_field(stored, "typical_clip", dict), key, float), 1e-3)

    def _parse_model(self, stored: Any, class_count: int) -> SavedModel:
        recipes = [Recipe.from_json(recipe) for recipe in get_field(stored, "recipes", list)]
        check_number('The length of "recipes"', len(recipes), 1)
        calibration = get_field(stored, "calibration", dict)
        reference = get_field(stored, "reference", str, optional=True)
        scaling = get_field(stored, "join_scaling", dict, optional=True)
        return SavedModel(
            self.path / "models" / Path(get_field(stored, "file", str)).name,
            Calibration.from_json(calibration, self.target_type, class_count),
            recipes,
            [self.path / "backbones" / recipe.digest for recipe in recipes],
            [Path(cache) for cache in get_list(stored, "caches", str)],
            self.path / "models" / Path(reference).name if reference else None,
            JoinScaling.from_json(scaling) if scaling else None,
        )

    @property
    def results(self) -> list[dict[str, Any]]:
        """For each head: `head`, `metric`, `mean`, `std`, `low`, `high` and more."""
        return self.description["results"]

    @property
    def classes(self) -> list[str]:
        return self.description["classes"]

    def get_saved_model(self, head: str | None = None) -> SavedModel:
        """Return the saved model of `head`, by default the best."""
        head = head or self.description["best"]
        if head not in self._models and any(result.head == head for result in self._results):
            raise VidriftError(f'{self.path} did not save "{head}". Train with `keep_all=True`.')
        check_choice("head in this run", head, self._models)
        return self._models[head]

    @cached_property
    def _clips(self) -> tuple[Manifest, TrainingRecord]:
        stored = read_json(self.path / CLIPS, REMEDY)
        with locate_errors(self.path / CLIPS, REMEDY):
            record = TrainingRecord.from_json(get_field(stored, "fitted_on", dict))
            return Manifest.from_json(get_field(stored, "manifest", dict)), record

    @property
    def manifest(self) -> Manifest:
        """The clips that were used: short parts of the recordings, if steps were predicted."""
        return self._clips[0]

    @property
    def training_record(self) -> TrainingRecord:
        """The videos and groups that the saved heads, or their backbones, were fitted on."""
        return self._clips[1]

    @cached_property
    def evaluation(self) -> Evaluation:
        manifest, timelines = self.manifest, None
        try:
            stored = load_file(self.path / HELD_OUT)
            tested, split_numbers = stored["tested"], stored["split_numbers"]
            arrays = serialization.unflatten_arrays(stored)
            if videos := self.description.get("test_recordings"):
                heads = [result.head for result in self._results]
                timelines = serialization.make_timelines(stored, videos, heads, len(self.classes))
            else:
                for index, result in enumerate(self._results):
                    serialization.set_result_arrays(result, arrays[index], self.target_type)
        except (OSError, SafetensorError, KeyError, ValueError) as error:
            raise VidriftError(f"Cannot read {self.path / HELD_OUT}. {REMEDY}") from error
        is_in_range = 0 <= tested.min() <= tested.max() < len(manifest)
        has_classes = timelines or self.target_type.list_classes(manifest.clips) == self.classes
        if not (is_in_range and has_classes):
            raise VidriftError(f"{self.path / CLIPS} does not match the other files. {REMEDY}")
        return Evaluation(
            self.classes,
            self.target_type,
            manifest.clips,
            tested,
            split_numbers,
            self.description["split"],
            self.description["notes"],
            self._results,
            self.description["best"],
            self._selection_metric,
            timelines,
            self.description.get("caveat"),
        )

    def __repr__(self) -> str:
        scores = ", ".join(f"{r.head} {r.format_score(r.mean)}{r.unit}" for r in self._results)
        return f"Run({str(self.path)!r}: {scores})"


def _find_runs(directory: Path) -> list[Path]:
    return [file.parent for file in directory.glob(f"[!.]*/{METADATA_FILE}")]


def contains_runs(directory: Path) -> bool:
    return (directory / METADATA_FILE).exists() or bool(_find_runs(directory))


def open_run(path: PathLike | Run = "runs") -> Run:
    """Open a saved run. This never imports or runs code that the run names.

    Args:
        path: A run's directory, or a directory of runs to open the latest.

    Returns:
        The run.

    Raises:
        VidriftError: If there is no run at `path`, or it is corrupt or of a newer format.

    Example:
        >>> vidrift.open_run("runs/first").evaluation.best.mean
    """
    if isinstance(path, Run):
        return path
    path = Path(path).expanduser()
    if (path / METADATA_FILE).exists():
        return Run(path)
    if path.is_file():
        raise VidriftError(f"{path} is a file, not a run. Pass the run's directory instead.")
    if not (runs := list(map(Run, _find_runs(path)))):
        siblings = map(str, _find_runs(path.parent))
        raise VidriftError(
            f"There is no run in {path}. Pass the directory that `vidrift.train` wrote, by default "
            f"runs, or train first.{format_suggestion(str(path), siblings)}"
        )
    latest = max(runs, key=lambda run: run.description["created"])
    logger.info(f"Using the latest run, {latest.path}.")
    return latest
