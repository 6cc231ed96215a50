"""`vidrift.annotate`."""

import inspect
import logging
import threading
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from vidrift.annotation.items import detect_task, has_intervals
from vidrift.annotation.label_import import ImportOptions
from vidrift.annotation.opening import read_stored_task, resolve_label_paths
from vidrift.annotation.server import AnnotationServer, open_listener
from vidrift.annotation.session import AnnotationSession
from vidrift.backbones.assets import BackboneAssets
from vidrift.cache.source import read_stored_columns
from vidrift.datasets import Manifest
from vidrift.datasets.scan import is_video
from vidrift.errors import VidriftError, check_choice
from vidrift.extraction import extract
from vidrift.files import PathLike
from vidrift.labels import CacheContext, read_manifest
from vidrift.model_selection.target_types import CLASSIFICATION, SEGMENTATION
from vidrift.recipe import SAMPLING_MODES
from vidrift.runs import Run, open_run

logger = logging.getLogger(__name__)

DEFAULT_LABEL_FILE = Path("labels.csv")
DEFAULT_CACHE = Path("features")
EXTRACT_PARAMETERS = inspect.signature(extract).parameters.keys()


def annotate(
    source: PathLike,
    labels: PathLike | None = None,
    *,
    task: str | None = None,
    run: PathLike | None = None,
    port: int = 0,
    browser: bool = True,
    on_ready: Callable[[str], None] | None = None,
    **extract_options: Any,
) -> Path:
    """Extract what is missing, then serve the annotation page until the process is interrupted.

    Args:
        source: A directory of videos, a video or a label file.
        labels: The csv file to save labels in. The default is `source` if that is a label file,
            and otherwise labels.csv. A file that the page did not create is imported and never
            written: its labels continue in NAME-annotated.csv.
        task: "classification" for one label per clip, or "segmentation" for intervals. The
            default depends on the existing labels and on the videos' duration.
        run: A run whose held-out mistakes are offered for review. Its features are reused.
        port: The port on 127.0.0.1. The default is a free one.
        browser: Open the page in the default browser.
        on_ready: Called with the page's URL. By default, the URL is printed.
        **extract_options: Passed to `vidrift.extract`.

    Returns:
        The csv file that the page writes.

    Raises:
        VidriftError: If the source, the labels or an option is invalid.

    Example:
        >>> labels = vidrift.annotate("recordings/", preset="fast")  # doctest: +SKIP
        >>> vidrift.train(labels=labels, task="segmentation")  # doctest: +SKIP
    """
    with (
        open_listener(port) as listener,
        open_session(source, labels, task=task, run=run, **extract_options) as session,
        AnnotationServer(session, listener) as server,
        suppress(KeyboardInterrupt),
    ):
        logger.info(f"Each change is saved in {session.store.table.path}. Press Ctrl+C to stop.")
        (on_ready or print)(server.url)
        if browser:  # a text-mode browser blocks until it exits
            url = server.create_launch_url()
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        server.wait()
    path = session.store.table.path
    if path.exists():
        call = f"vidrift.train(labels={str(path)!r}, task={session.task!r})"
        logger.info(f"To train on these labels, run `{call}`.")
    return path


def open_session(
    source: PathLike,
    labels: PathLike | None = None,
    *,
    task: str | None = None,
    run: PathLike | None = None,
    **extract_options: Any,
) -> AnnotationSession:
    """Extract what is missing, and return a session. The arguments are those of `annotate`."""
    if task is not None:
        check_choice("`task`", task, (CLASSIFICATION, SEGMENTATION))
    saved_run = None if run is None else open_run(run)
    if saved_run and saved_run.task not in (CLASSIFICATION, SEGMENTATION):
        raise VidriftError(f"{saved_run.path} predicts numbers, not classes. Pass another `run`.")
    source = Path(source).expanduser()
    is_label_source = source.is_file() and not is_video(source.name)
    default_path = source if is_label_source else DEFAULT_LABEL_FILE
    label_path = Path(labels).expanduser() if labels else default_path
    output_path, imported_path = resolve_label_paths(label_path)
    if is_label_source and not label_path.exists():
        imported_path = source
    # These describe the label file, which need not be the source.
    columns = extract_options.get("columns")
    videos = extract_options.get("videos")
    if not is_label_source and label_path.exists():
        extract_options.pop("columns", None)
    if saved_run:
        extract_options = _add_run_options(saved_run, extract_options)
    cache = extract(source, **extract_options)
    existing_path = imported_path or output_path
    remembered = read_stored_columns(cache.directory, existing_path)
    context = CacheContext(cache.fingerprints, cache.recipe.reading, remembered)
    options = ImportOptions(videos, columns if imported_path else None, context)
    existing = None
    stored_task = read_stored_task(output_path)
    if stored_task is None and existing_path.exists():
        existing = read_manifest(existing_path, check_files=False, **options._asdict())
    if saved_run and saved_run.task == SEGMENTATION:
        task = task or SEGMENTATION
    task = task or stored_task or detect_task(cache, existing)
    if task == SEGMENTATION and not cache.recipe.sampling.is_on_grid:
        raise VidriftError("Segmentation requires features on a time grid. Pass `fps`.")
    if task == SEGMENTATION and has_intervals(cache.manifest):
        cache = extract(source, **{**extract_options, "whole": True})
    _check_task(task, existing, label_path, has_intervals(cache.manifest))
    # Subdirectories of recordings name days or animals, and not what happens in them.
    has_labels = task == CLASSIFICATION or cache.manifest.form != "folder"
    return AnnotationSession(
        cache,
        label_path,
        task,
        cache.manifest if has_labels else None,
        saved_run,
        imported_path=imported_path,
        import_options=options,
    )


def _add_run_options(run: Run, options: dict[str, Any]) -> dict[str, Any]:
    """Complete the options of `extract` with the run's recipe and the directory of its cache."""
    saved = run.get_saved_model()
    recipe = saved.recipes[0]
    sampling = recipe.sampling
    values = vars(recipe) | vars(recipe.reading) | {sampling.mode: sampling.amount}
    values["weights"] = BackboneAssets.from_directory(saved.backbones[0]).weights_file
    if sampling.length > 1:
        values["segment_length"] = sampling.length
        values["segment_stride"] = sampling.stride if sampling.segment_steps == 1 else None
    if recipe.int8:
        values["precision"] = "int8"
    given = {name: value for name, value in options.items() if value is not None}
    if given.keys() & {*values, *SAMPLING_MODES, "preset"}:
        return options
    if Path(given.get("cache", DEFAULT_CACHE)) == DEFAULT_CACHE and saved.caches[0].exists():
        given["cache"] = saved.caches[0].parent
    return {name: values[name] for name in EXTRACT_PARAMETERS & values.keys()} | given


def _check_task(task: str, labels: Manifest | None, path: Path, has_clip_intervals: bool) -> None:
    if task == CLASSIFICATION and labels and has_intervals(labels) and not has_clip_intervals:
        raise VidriftError(
            f"{path} labels intervals, but `task='{task}'` labels whole clips. Omit `task`, or "
            "pass another file as `labels`."
        )
