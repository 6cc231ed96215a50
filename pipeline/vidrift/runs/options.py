"""The options of `train`, which a run stores so that it can be repeated."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from vidrift.cache.source import resolve_paths
from vidrift.datasets.overrides import Columns
from vidrift.errors import VidriftError, check_choice, check_number
from vidrift.labels import LabelSource
from vidrift.model_selection.target_types import REGRESSION, SEGMENTATION, TASKS
from vidrift.schema import get_field
from vidrift.segmentation.timeline import Windowing

MACHINE_OPTIONS = ("device", "jobs", "scheduler")  # never stored, nor read from a run


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The keyword arguments of `train` and `cross_validate`.

    Options:
        task: "classification" labels clips, and is the default. "regression" predicts a number
            for each clip. "segmentation" labels every step of full recordings.
        labels: One or more label files that replace the cache's labels, groups and intervals.
        columns: The roles of their columns, as in `read_manifest`.
        merge_labels: Keep the cache's labels for the videos that `labels` omits.
        unmarked_ends: Whether the time before a recording's first row and after its last is
            "background" or "unwatched". By default it is background, unless it is very long.
        group_by: A regular expression that extracts each clip's group from its path.
        split: Which of the published splits in `labels` to use.
        protocol: "auto", "split", "folds", "blocks", "random" or "cdn".
        folds: The number of folds.
        repeats: How many times to repeat the folds, reshuffled.
        metric: The score that selects the best head, such as "accuracy" or "f1".
        window: Label every step by sliding clip heads over windows of this many seconds.
        hop: Seconds from one window to the next. By default half of `window`.
        join: Concatenate the caches' features.
        partial: Skip clips that are not extracted yet, or that `labels` omits.
        seed: The seed of the splits, and of each head that is given by name.
        device: "auto", "cpu", "cuda" or "cuda:N".
        jobs: The number of parallel processes. By default 1, or half the cores for a CPU sweep.
        scheduler: The address of a Dask scheduler to run on.
    """

    task: str | None = None
    labels: LabelSource | None = None
    columns: Columns | None = None
    merge_labels: bool = False
    unmarked_ends: str | None = None
    group_by: str | None = None
    split: str | None = None
    protocol: str = "auto"
    folds: int = 5
    repeats: int | None = None
    metric: str | None = None
    window: float | None = None
    hop: float | None = None
    join: bool = False
    partial: bool = False
    seed: int = 0
    device: str = "auto"
    jobs: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.task is not None:
            check_choice("`task`", self.task, TASKS)
        if self.jobs is not None:
            check_number("`jobs`", self.jobs, 1, 100_000, integer=True)
        if self.windowing and self.task == REGRESSION:
            raise VidriftError("`window` does not apply to `task='regression'`. Omit one of them.")
        if self.task == SEGMENTATION and not self.window and self.protocol in ("random", "cdn"):
            raise VidriftError(
                f"`protocol={self.protocol!r}` does not apply to `task='segmentation'`. Omit it."
            )
        if self.unmarked_ends and not self.is_per_step:
            raise VidriftError("`unmarked_ends` requires `task='segmentation'` or `window`.")
        for name in ("columns", "split", "merge_labels") if self.labels is None else ():
            if getattr(self, name):
                raise VidriftError(f"`{name}` requires `labels`.")

    @classmethod
    def list_names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @property
    def windowing(self) -> Windowing | None:
        return Windowing.from_options(self.window, self.hop)

    @property
    def is_per_step(self) -> bool:
        return self.task == SEGMENTATION or self.window is not None

    def to_json(self) -> dict[str, Any]:
        names = (name for name in self.list_names() if name not in MACHINE_OPTIONS)
        stored = {name: getattr(self, name) for name in names}
        stored["labels"] = self.labels and resolve_paths(self.labels)
        return stored | (asdict(self.windowing) if self.windowing else {})


def deserialize_options(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `train` that a run stores. Any other key is dropped."""
    for key in ("window", "hop"):
        get_field(stored, key, float, optional=True)
    for head in get_field(stored, "head", list):  # a name, or an instance's name and settings
        if not isinstance(head, str):
            get_field(head, "name", str)
    keys = {"cache", "head", "settings", "keep_all", *TrainOptions.list_names()}
    return {key: stored[key] for key in stored if key in keys and key not in MACHINE_OPTIONS}
