"""An annotation session: one source, its label file, and the model that follows the labels."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np

from vidrift.annotation.candidates import ItemSpan
from vidrift.annotation.clip_predictor import ClipPredictor
from vidrift.annotation.editor import LabelEditor
from vidrift.annotation.export import ExportJob
from vidrift.annotation.items import list_items
from vidrift.annotation.label_table import LabelTable
from vidrift.annotation.playback import PlayerPool
from vidrift.annotation.predictor import PredictedSpan, Predictor
from vidrift.annotation.queues import Suggestion, SuggestionQueues
from vidrift.annotation.recording_predictor import RecordingPredictor
from vidrift.annotation.run_mistakes import find_run_mistakes
from vidrift.annotation.search import SpanSearch
from vidrift.annotation.store import LabelStore
from vidrift.annotation.totals import iter_total_rows
from vidrift.annotation.trainer import BackgroundTrainer
from vidrift.cache import Cache
from vidrift.cache.directory import sanitize_name
from vidrift.datasets import BACKGROUND, Manifest
from vidrift.errors import VidriftError, check_choice
from vidrift.runs import Run
from vidrift.runs.run import CLASSIFICATION, SEGMENTATION
from vidrift.segmentation.steps import get_step_edges
from vidrift.training import train
from vidrift.training.saving import DEFAULT_PARENT

logger = logging.getLogger(__name__)

QUEUES = ("next", "class", "errors", "run", "search", "audit")
BATCH_SIZE = 5  # after this many suggestions, the page asks for a new ranking


class AnnotationSession:
    """Everything that the page does, without a server.

    Args:
        cache: The features of the source.
        label_path: The label file. It is created by the first edit if it does not exist.
        task: "classification" or "segmentation".
        initial_labels: The labels to start with if `label_path` does not exist.
        run: A run whose held-out mistakes are offered for review.
        run_directory: The parent directory of exported runs.

    Example:
        >>> with AnnotationSession(cache, Path("labels.csv"), "segmentation") as session:
        ...     session.editor.create_class("groom")
        ...     session.editor.set_label(session.items[0].key, (2.0, 5.5), "groom")
    """

    def __init__(
        self,
        cache: Cache,
        label_path: Path,
        task: str,
        initial_labels: Manifest | None = None,
        run: Run | None = None,
        run_directory: Path = DEFAULT_PARENT,
    ) -> None:
        self.task, self.run, self._run_directory = task, run, run_directory
        self.cache, self.items = list_items(cache, task, label_path.parent)
        self._run_mistakes = find_run_mistakes(run, self.items, task) if run else []
        predictor_class = RecordingPredictor if task == SEGMENTATION else ClipPredictor
        self.predictor: Predictor = predictor_class(self.cache, self.items)
        self.search = SpanSearch(self.cache, self.items, task)
        table = LabelTable(label_path, self.items, task)
        self.store = LabelStore(table, initial_labels or Manifest(""))
        self.editor = LabelEditor(self.store, task)
        self.queues = SuggestionQueues(self.store, self.predictor)
        self.trainer = BackgroundTrainer(self.store, self.predictor)
        self.players = PlayerPool(cache.recipe.read_options)
        self.export_job: ExportJob | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.trainer.stop()
        self.players.close()
        self.store.close()

    def get_predictions(self, item_index: int) -> list[PredictedSpan]:
        """Return the latest predictions, without those of a class that has just been removed."""
        names = {BACKGROUND, *(item.name for item in self.store.settings.classes)}
        return [span for span in self.predictor.get_predictions(item_index) if span.label in names]

    def suggest(
        self, queue: str, target: str | None = None, example: ItemSpan | None = None
    ) -> list[Suggestion]:
        """Return the next suggestions of one of `QUEUES`. `target` is a class or a search text."""
        check_choice("queue", queue, QUEUES)
        if queue == "audit":
            return self.queues.draw_audit()
        if queue == "run":
            return self.queues.filter_mistakes(self._run_mistakes, BATCH_SIZE)
        if queue == "search":
            return self.queues.filter_matches(self.search.find_spans(target, example), BATCH_SIZE)
        self.trainer.wait_for_embeddings()
        if queue == "errors":
            return self.queues.find_label_errors(BATCH_SIZE)
        return self.queues.suggest_next(BATCH_SIZE, target if queue == "class" else None)

    def finish_audit(self, span: ItemSpan, label: str | None = None) -> None:
        if span != self.queues.pending_audit:
            raise VidriftError("This blind check is no longer pending. Start the next one.")
        self.editor.finish_audit(self.items[span.item_index].key, (span.start, span.end), label)
        self.queues.pending_audit = None

    def compute_totals(self) -> Sequence[tuple]:
        """Return the rows of the totals table, once every prediction is up to date."""
        self.trainer.wait_until_idle()
        if self.trainer.error:
            raise VidriftError(self.trainer.error)
        labels, classes = self.store.labels, [item.name for item in self.store.settings.classes]
        return [
            row
            for index, item in enumerate(self.items)
            for row in iter_total_rows(
                item,
                labels[item.key],
                self.get_predictions(index),
                classes,
                self._compute_step_seconds(index),
            )
            if self.task != CLASSIFICATION or row[2]
        ]

    def _compute_step_seconds(self, item_index: int) -> float:
        if self.task == CLASSIFICATION:
            return 0.0
        return float(np.median(np.diff(get_step_edges(self.cache, self.items[item_index].clip))))

    def start_export(self) -> ExportJob:
        """Start to write the totals and a run, unless that is in progress."""
        if self.export_job is None or not self.export_job.thread.is_alive():
            self.store.save()
            name = sanitize_name(self.cache.manifest.name)
            self.export_job = ExportJob(
                self.compute_totals, self._train_run, self._run_directory, name
            )
        return self.export_job

    def _train_run(self, output_directory: Path) -> Run:
        path = self.store.table.path
        return train(self.cache.path, labels=path, task=self.task, out=output_directory)
