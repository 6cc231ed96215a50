"""`vidrift.annotate`."""

import logging
import threading
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from vidrift.annotation.items import detect_task, has_intervals
from vidrift.annotation.label_table import find_native_header
from vidrift.annotation.server import AnnotationServer, open_listener
from vidrift.annotation.session import AnnotationSession
from vidrift.cache.relabelling import read_cache_labels
from vidrift.datasets import Manifest
from vidrift.datasets.scan import is_video
from vidrift.errors import VidriftError, check_choice
from vidrift.extraction import extract
from vidrift.files import PathLike
from vidrift.labels import read_manifest
from vidrift.runs import open_run
from vidrift.runs.run import CLASSIFICATION, SEGMENTATION, TASKS

logger = logging.getLogger(__name__)

DEFAULT_LABEL_FILE = Path("labels.csv")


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
            and otherwise labels.csv. A file in another format is read and never written: its
            labels continue in NAME-annotated.csv.
        task: "classification" for one label per clip, or "segmentation" for intervals. The
            default depends on the existing labels and on the videos' duration.
        run: A run whose held-out mistakes are offered for review.
        port: The port on 127.0.0.1. The default is a free one.
        browser: Open the page in the default browser.
        on_ready: Called with the page's URL. By default, the URL is printed.
        **extract_options: Passed to `vidrift.extract`.

    Returns:
        The label file.

    Raises:
        VidriftError: If the source, the labels or an option is invalid.

    Example:
        >>> labels = vidrift.annotate("recordings/", preset="fast")
        >>> vidrift.train(labels=labels, task="segmentation")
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
    if (path := session.store.table.path).exists():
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
        check_choice("`task`", task, TASKS)
    saved_run, source = None if run is None else open_run(run), Path(source).expanduser()
    is_label_source = source.is_file() and not is_video(source.name)
    label_path, existing_path = _resolve_label_path(
        Path(labels).expanduser() if labels else source if is_label_source else DEFAULT_LABEL_FILE
    )
    # `columns` describes the label file that is imported, which need not be the source.
    columns = (
        None
        if existing_path in (None, source) or is_label_source
        else extract_options.pop("columns", None)
    )
    cache, existing = extract(source, **extract_options), None
    if existing_path == source:
        existing = cache.manifest
    elif existing_path and existing_path.resolve() == label_path:
        existing = read_manifest(label_path, check_files=False)
    elif existing_path:
        existing = read_cache_labels(cache, existing_path, None, None, columns)
    task = task or detect_task(cache, existing)
    if task == SEGMENTATION and not cache.recipe.sampling.is_on_grid:
        raise VidriftError("Segmentation requires features on a time grid. Pass `fps`.")
    if task == SEGMENTATION and has_intervals(cache.manifest):
        cache = extract(source, **{**extract_options, "whole": True})
    # Subdirectories of recordings name days or animals, and not what happens in them.
    if existing is None and (task == CLASSIFICATION or cache.manifest.form != "folder"):
        existing = cache.manifest
    _check_task(task, existing, label_path, has_intervals(cache.manifest))
    return AnnotationSession(cache, label_path, task, existing, saved_run)


def _resolve_label_path(path: Path) -> tuple[Path, Path | None]:
    """Return the file to write, and the existing file to take labels from."""
    if not path.exists():
        if path.suffix.lower() != ".csv":
            raise VidriftError(f"{path} does not exist, and a new `labels` file must end in .csv.")
        return path.resolve(), None
    if find_native_header(path):
        return path.resolve(), path
    copy = path.resolve().with_name(f"{path.stem}-annotated.csv")
    if copy.exists() and not find_native_header(copy):
        raise VidriftError(f"{copy} is not a vidrift label table. Correct its header, or move it.")
    logger.info(f"{path} has another format and is left unchanged. Labels continue in {copy}.")
    return copy, copy if copy.exists() else path


def _check_task(task: str, labels: Manifest | None, path: Path, has_clip_intervals: bool) -> None:
    if task == CLASSIFICATION and labels and has_intervals(labels) and not has_clip_intervals:
        raise VidriftError(
            f"{path} labels intervals, but `task='{task}'` labels whole clips. Omit `task`, or "
            "pass another file as `labels`."
        )
