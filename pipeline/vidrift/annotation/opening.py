"""Decides which file the page may write, and opens its store."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from vidrift.annotation.database import (
    DATABASE_NAME,
    LabelDatabase,
    get_state_directory,
)
from vidrift.annotation.journal import JOURNAL_NAME, import_journal
from vidrift.annotation.label_files import LabelFiles
from vidrift.annotation.label_import import ImportOptions
from vidrift.annotation.label_table import COLUMNS, LabelTable
from vidrift.annotation.store import LabelStore
from vidrift.datasets import Manifest
from vidrift.errors import VidriftError
from vidrift.model_selection.target_types import CLASSIFICATION, SEGMENTATION

logger = logging.getLogger(__name__)


def resolve_label_paths(path: Path) -> tuple[Path, Path | None]:
    """Return the file that the page writes, and the existing file that it imports, if any."""
    path = path.parent.resolve() / path.name
    if not path.exists() and path.suffix.lower() != ".csv":
        raise VidriftError(f"{path} does not exist, and a new `labels` file must end in .csv.")
    imported_path = None
    while path.exists() and not _is_created_by_page(path):
        imported_path = path
        path = path.with_name(f"{path.stem}-annotated.csv")
    return path, imported_path


def read_stored_task(label_path: Path) -> str | None:
    """Return the task of the labels that the page has saved in `label_path`, if it has any."""
    is_created = _read_property(label_path, "is_created")
    return _read_property(label_path, "task") if is_created else None


def _read_property(label_path: Path, name: str) -> str | None:
    directory = get_state_directory(label_path)
    if not (directory / DATABASE_NAME).exists():
        return None
    with closing(LabelDatabase(directory)) as database:
        return database.read_property(name)


def _is_created_by_page(path: Path) -> bool:
    if _read_property(path, "is_created"):
        return True
    if not (get_state_directory(path) / JOURNAL_NAME).exists():
        return False
    with path.open("rb") as file:  # format 1 also has a journal for files that it only read
        header = file.readline()
    return header.startswith(",".join(COLUMNS).encode()) and not header.endswith(b"\r\n")


@contextmanager
def open_label_store(
    table: LabelTable,
    imported_path: Path | None = None,
    default_labels: Manifest | None = None,
    options: ImportOptions | None = None,
) -> Iterator[LabelFiles]:
    """Open the store of `table.path`, which one process at a time may do."""
    directory = get_state_directory(table.path)
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(directory / "lock", timeout=0, thread_local=False))
        except Timeout:
            raise VidriftError(
                f"{table.path} is open in another `vidrift.annotate`. Use its page, or stop it."
            ) from None
        database = stack.enter_context(closing(LabelDatabase(directory)))
        task = SEGMENTATION if table.is_segmentation else CLASSIFICATION
        if not database.read_revisions():
            database.write_property("task", task)
            source = table.path if table.path.exists() else imported_path
            if source:
                import_journal(get_state_directory(source), database)
        elif (stored_task := database.read_property("task")) != task:
            raise VidriftError(
                f"{table.path} is labelled with `task={stored_task!r}`. Omit `task`, or pass "
                "another file as `labels`."
            )
        files = LabelFiles(LabelStore(database, table), imported_path, options or ImportOptions())
        files.load_initial_labels(default_labels)
        files.synchronize()
        if imported_path:
            logger.info(f"{imported_path} is left unchanged. Its labels continue in {table.path}.")
        try:
            yield files
        finally:
            files.synchronize()
            if files.store.version and not files.is_current:
                logger.warning(
                    f"{table.path} lacks the latest labels, because it is locked or was changed by "
                    f"another program. They are safe in {database.path}: open the page again."
                )
