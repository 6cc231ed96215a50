"""Trains an ordinary run on a snapshot of the labels, and writes the totals of that run's model."""

import logging
import threading
from contextvars import copy_context
from datetime import datetime
from itertools import count
from pathlib import Path

from vidrift.annotation.audit_score import AuditScore, compute_audit_score
from vidrift.annotation.label_table import make_cells
from vidrift.annotation.predictor import PredictedSpan, Predictor
from vidrift.annotation.store import LabelStore
from vidrift.annotation.totals import TOTALS_HEADER, make_item_totals, make_predicted_timeline
from vidrift.annotation.trainer import BackgroundTrainer, describe_failure
from vidrift.cache import Cache
from vidrift.cache.directory import sanitize_name
from vidrift.datasets import BACKGROUND
from vidrift.files import write_csv
from vidrift.model_selection.target_types import CLASSIFICATION, SEGMENTATION
from vidrift.report.timeline_files import make_interval_rows
from vidrift.runs import Run
from vidrift.segmentation.steps import get_step_edges, measure_step_seconds
from vidrift.training import train

logger = logging.getLogger(__name__)

TOTALS_FILE = "totals.csv"


class ExportJob:
    """Runs in a background thread, after `previous`, on the labels at the time of its creation.

    The blind checks are not trained on, so `score` is that of the saved model. If training fails,
    the totals and the score are those of the page's model.
    """

    def __init__(
        self,
        cache: Cache,
        store: LabelStore,
        predictor: Predictor,
        trainer: BackgroundTrainer,
        parent_directory: Path,
        previous: "ExportJob | None" = None,
    ) -> None:
        self.labels = store.labels
        self.run: Run | None = None
        self.predictions: list[list[PredictedSpan]] | None = None
        self.score: AuditScore | None = None
        self.totals: list[list[object]] | None = None
        self.totals_path: Path | None = None
        self.events_path: Path | None = None
        self.error: str | None = None
        self._cache = cache
        self._table = store.table
        self._settings = store.settings
        self._predictor = predictor
        self._trainer = trainer
        self._parent_directory = parent_directory
        arguments = [self._export, previous and previous.thread]
        self.thread: threading.Thread = threading.Thread(
            target=copy_context().run, args=arguments, daemon=True
        )
        self.thread.start()

    def _export(self, previous_thread: threading.Thread | None) -> None:
        if previous_thread:
            previous_thread.join()
        directory = self._find_unused_directory()
        try:
            self.run = self._train_run(directory)
            logger.info(f"Run: {self.run.path}")
            predictions = self._predictor.predict_with_run(self.run)
        except Exception as error:
            self.error = describe_failure("Saving the run", error)
            self._trainer.wait_until_idle()
            predictions = list(map(self._predictor.get_predictions, range(len(self._table.items))))
        try:
            candidates = self._predictor.candidates
            self.score = compute_audit_score(candidates, self.labels, predictions.__getitem__)
            self._write_tables(directory, predictions)
            self.predictions = None if self.error else predictions
        except Exception as error:
            self.error = describe_failure("Saving the totals", error)

    def _find_unused_directory(self) -> Path:
        stem = f"{sanitize_name(self._cache.manifest.name)}-{datetime.now():%Y%m%d-%H%M%S}"
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        paths = (self._parent_directory / name for name in names)
        return next(path for path in paths if not Path(f"{path}-labels.csv").exists())

    def _train_run(self, directory: Path) -> Run:
        labels = {}
        for key, rows in self._predictor.select_training_labels(self.labels).items():
            path_cell = ("path", self._table.items[key].clip.path)
            labels[key] = [row._replace(cells=make_cells([*row.cells, path_cell])) for row in rows]
        path = Path(f"{directory}-labels.csv")
        write_csv(path, self._table.make_rows(labels, self._settings.headings))
        return train(
            self._cache.path,
            self._predictor.head_name,
            task=SEGMENTATION if self._table.is_segmentation else CLASSIFICATION,
            labels=path,
            columns={"ignore": "*"},
            out=directory,
        )

    def _write_tables(self, directory: Path, predictions: list[list[PredictedSpan]]) -> None:
        is_segmentation = self._table.is_segmentation
        classes = [item.name for item in self._settings.classes]
        pairs = list(zip(self._table.items.values(), predictions, strict=True))
        totals: list[list[object]] = [[*TOTALS_HEADER]]
        for item, predicted in pairs:
            intervals = self.labels[item.key]
            if is_segmentation:
                step_seconds = measure_step_seconds(get_step_edges(self._cache, item.clip))
                names = [*classes, BACKGROUND]
                totals += make_item_totals(item, intervals, predicted, names, step_seconds)
            else:  # a clip has rows only for its own classes
                totals += make_item_totals(item, intervals, predicted, [])
        if is_segmentation and any(predictions):
            timelines = [make_predicted_timeline(*pair) for pair in pairs]
            events_path = Path(f"{directory}-events.csv")
            write_csv(events_path, make_interval_rows(timelines))
            self.events_path = events_path
        totals_path = Path(f"{directory}-{TOTALS_FILE}")
        write_csv(totals_path, totals)
        self.totals = totals
        self.totals_path = totals_path
        logger.info(f"Totals: {totals_path}")
