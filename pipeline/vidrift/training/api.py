"""`train`, which composes cross-validation, fitting and saving."""

from collections.abc import Mapping, Sequence
from typing import Any

from vidrift.files import PathLike
from vidrift.heads import get_head_class
from vidrift.runs import Run, open_run
from vidrift.runs.options import TrainOptions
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
    keep_all: bool = False,
    out: PathLike | None = None,
    **keywords: Any,
) -> Run:
    """Cross-validate heads on the same splits of a cache, fit the best one, and save the run.

    This is `save_run(fit(cross_validate(...)))`, with checkpoints: an interrupted call resumes.

    Args:
        cache: A cache, or a directory of caches. Several are compared, or joined with `join`.
        head: A name, `MODULE:CLASS` or an unfitted head, or a list of them to compare.
        settings: The heads' settings, by `KEY` or `HEAD.KEY`. A list of values is swept.
        keep_all: Save every head, not only the best.
        out: The run's directory, by default runs/NAME-TIME. An existing run there is renamed.
        **keywords: The options below. Any other keyword is added to `settings`.

    Returns:
        The saved run.

    Raises:
        VidriftError: If an option, the cache or the labels are invalid. Nothing is written.

    Example:
        >>> run = vidrift.train("features", ["mean", "esn-ridge"], units=[60, 120])
        >>> [result["head"] for result in run.results]
        ['mean', 'esn-ridge units=60', 'esn-ridge units=120']
    """
    options = {name: keywords.pop(name) for name in TrainOptions.list_names() if name in keywords}
    settings = {**(settings or {}), **keywords}
    parent = check_output_directory(out).parent if out else DEFAULT_PARENT
    validation = cross_validate(cache, head, settings, checkpoint_directory=parent, **options)
    run = save_run(fit(validation, keep_all=keep_all), out)
    delete_checkpoints(validation.checkpoints)
    return run


train.__doc__ = f"{train.__doc__}\n{TrainOptions.__doc__}"


def replay_run(
    run: PathLike | Run,
    *,
    cache: CacheLike | Sequence[CacheLike] | None = None,
    device: str = "auto",
    out: PathLike | None = None,
) -> Run:
    """Train again with a run's options, on the current contents of its caches.

    Args:
        run: A run or its directory. Its custom heads must already be registered or imported.
        cache: Replaces the run's caches, for example after they were moved.
        device: As for `train`.
        out: As for `train`.

    Returns:
        The new run.

    Example:
        >>> vidrift.training.replay_run("runs/first", out="runs/second")
    """
    options: dict[str, Any] = open_run(run).options | ({"cache": cache} if cache else {})
    for head in options["head"]:
        # Unlike `train`, this lookup never imports the name.
        get_head_class(head if isinstance(head, str) else head["name"])
    return train(**options, device=device, out=out)
