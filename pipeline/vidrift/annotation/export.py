"""Finishes a session: writes the totals table, and trains an ordinary run on the label file."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from vidrift.annotation.totals import TOTALS_HEADER
from vidrift.annotation.trainer import describe_failure
from vidrift.files import write_csv
from vidrift.runs import Run

logger = logging.getLogger(__name__)

TOTALS_FILE = "totals.csv"


@dataclass
class ExportJob:
    """Runs in a background thread. The totals are written even if training fails."""

    compute_totals: Callable[[], Sequence[tuple]]
    train_run: Callable[[Path], Run]
    parent_directory: Path
    name: str
    totals: Sequence[tuple] | None = None
    totals_path: Path | None = None
    run: Run | None = None
    error: str | None = None
    thread: threading.Thread = field(init=False)

    def __post_init__(self) -> None:
        self.thread = threading.Thread(target=copy_context().run, args=[self._export], daemon=True)
        self.thread.start()

    def _export(self) -> None:
        stem = f"{self.name}-{datetime.now():%Y%m%d-%H%M%S}"
        try:
            totals = self.compute_totals()
            path = self.parent_directory / f"{stem}-{TOTALS_FILE}"
            write_csv(path, [TOTALS_HEADER, *totals])
            self.totals, self.totals_path = totals, path
            logger.info(f"Totals: {path}")
            self.run = self.train_run(self.parent_directory / stem)
            logger.info(f"Run: {self.run.path}")
        except Exception as error:
            self.error = describe_failure("Saving the run" if self.totals_path else "Export", error)
