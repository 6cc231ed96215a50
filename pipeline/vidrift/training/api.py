"""`train`, which composes cross-validation, fitting and saving."""

from collections.abc import Mapping, Sequence
from typing import Any

from vidrift.datasets.overrides import Columns
from vidrift.files import PathLike
from vidrift.heads import get_head_class
from vidrift.labels import LabelSource
from vidrift.runs import Run, open_run
from vidrift.runs.run import SEGMENTATION
from vidrift.training.candidates import HeadLike
from vidrift.training.fitting import fit
from vidrift.training.saving import DEFAULT_PARENT, check_output_directory, save_run
from vidrift.training.sweep import delete_checkpoints
from vidrift.training.validation import CacheLike, cross_validate


def train(
    cache: CacheLike | Sequence[CacheLike] = "features",
    head: HeadLike | Sequence[HeadLike] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    task: str = "classification",
    labels: LabelSource | None = None,
    columns: Columns | None = None,
    merge_labels: bool = False,
    group_by: str | None = None,
    split: str | None = None,
    protocol: str = "auto",
    folds: int = 5,
    repeats: int | None = None,
    metric: str | None = None,
    window: float | None = None,
    hop: float | None = None,
    join: bool = False,
    partial: bool = False,
    keep_all: bool = False,
    seed: int = 0,
    device: str = "auto",
    jobs: int | None = None,
    scheduler: str | None = None,
    out: PathLike | None = None,
    **more_settings: Any,
) -> Run:
    """Cross-validate heads on the same splits of a cache, fit the best one, and save the run.

    This is `save_run(fit(cross_validate(...)))`, with checkpoints: an interrupted call resumes.

    Args:
        cache: A cache, or a directory of caches. Several are compared, or joined with `join`.
        head: A name, `MODULE:CLASS` or an unfitted head, or a list of them to compare.
        settings: The heads' settings, by `KEY` or `HEAD.KEY`. A list of values is swept.
        task: "classification" labels clips. "segmentation" labels every step of full recordings,
            with the head "reservoir" (the default), "ms-tcn" or "pic".
        labels: One or more label files that replace the cache's labels, groups and intervals.
        columns: The roles of their columns, as in `read_manifest`.
        merge_labels: Keep the cache's labels for the videos that `labels` omits.
        group_by: A regular expression that extracts each clip's group from its path.
        split: Which of the published splits in `labels` to use.
        protocol: "auto", "split", "folds", "blocks", "random" or "cdn".
        folds: The number of folds.
        repeats: How many times to repeat the folds, reshuffled.
        metric: The score that selects the best head, such as "accuracy" or "f1".
        window: Train on sliding windows of this many seconds over full recordings.
        hop: Seconds from one window to the next. By default half of `window`.
        join: Concatenate the caches' features.
        partial: Skip clips that are not extracted yet, or that `labels` omits.
        keep_all: Save every head, not only the best.
        seed: The seed of the splits, and of each head that has a `seed` setting.
        device: "auto", "cpu", "cuda" or "cuda:N".
        jobs: The number of parallel processes. By default 1, or half the cores for a sweep.
        scheduler: The address of a Dask scheduler to run on.
        out: The run's directory, by default runs/NAME-TIME. An existing run there is renamed.
        **more_settings: Added to `settings`.

    Returns:
        The saved run.

    Raises:
        VidriftError: If an option, the cache or the labels are invalid. Nothing is written.

    Example:
        >>> run = vidrift.train("features", ["mean", "esn-ridge"], units=[600, 1200])
        >>> run.evaluation.best.head, run.path
        >>> run = vidrift.train("features", task="segmentation")
    """
    arguments = {k: v for k, v in locals().items() if k not in ("keep_all", "out", "more_settings")}
    arguments["settings"] = {**(settings or {}), **more_settings}
    parent = check_output_directory(out).parent if out else DEFAULT_PARENT
    validation = cross_validate(**arguments, checkpoint_directory=parent)
    run = save_run(fit(validation, keep_all=keep_all), out)
    delete_checkpoints(validation.checkpoints)
    return run


def replay_run(run: PathLike | Run, *, device: str = "auto", out: PathLike | None = None) -> Run:
    """Train again with a run's options, on the current contents of its caches.

    Args:
        run: A run or its directory. Its custom heads must already be registered or imported.
        device: As for `train`.
        out: As for `train`.

    Returns:
        The new run.

    Example:
        >>> vidrift.training.replay_run("runs/first", out="runs/second")
    """
    options = open_run(run).options
    for head in () if options.get("task") == SEGMENTATION else options["head"]:
        # Unlike `train`, this lookup never imports the name.
        get_head_class(head if isinstance(head, str) else head["name"])
    return train(**options, device=device, out=out)
