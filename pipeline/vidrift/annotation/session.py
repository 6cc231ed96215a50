"""An annotation session: one source, its labels, and the model that follows them."""

from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np

from vidrift.annotation.audit_score import AuditScore, compute_audit_score
from vidrift.annotation.blind_check import BlindCheck
from vidrift.annotation.candidates import ItemSpan
from vidrift.annotation.clip_predictor import ClipPredictor
from vidrift.annotation.editor import LabelEditor
from vidrift.annotation.export import ExportJob
from vidrift.annotation.intervals import Labels
from vidrift.annotation.items import list_items
from vidrift.annotation.label_import import ImportOptions
from vidrift.annotation.label_table import LabelTable
from vidrift.annotation.opening import open_label_store, resolve_label_paths
from vidrift.annotation.playback import PlayerPool
from vidrift.annotation.predictor import PredictedSpan, Predictor
from vidrift.annotation.queues import Suggestion, SuggestionQueues
from vidrift.annotation.recording_predictor import RecordingPredictor
from vidrift.annotation.run_mistakes import find_run_mistakes
from vidrift.annotation.search import SpanSearch
from vidrift.annotation.trainer import BackgroundTrainer
from vidrift.cache import Cache
from vidrift.datasets import BACKGROUND, Manifest
from vidrift.errors import check_choice
from vidrift.model_selection.target_types import CLASSIFICATION, SEGMENTATION
from vidrift.runs import Run
from vidrift.training.saving import DEFAULT_PARENT

QUEUES = ("next", "class", "errors", "run", "search")
BATCH_SIZE = 5  # after this many suggestions, the page asks for a new ranking


class AnnotationSession:
    """Everything that the page does, without a server.

    Args:
        cache: The features of the source.
        label_path: The label file. One that the page did not create is imported, and its labels
            continue in NAME-annotated.csv.
        task: "classification" or "segmentation".
        initial_labels: The labels to start with if there is no label file.
        run: A run whose held-out mistakes are offered for review.
        run_directory: The parent directory of exported runs.
        imported_path: A label file to import if `label_path` does not exist.
        import_options: How to read an imported file.

    Example:
        >>> path = Path("labels.csv")
        >>> with AnnotationSession(cache, path, "segmentation") as session:  # doctest: +SKIP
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
        *,
        imported_path: Path | None = None,
        import_options: ImportOptions | None = None,
    ) -> None:
        self.task = task
        self.run = run
        output_path, existing_path = resolve_label_paths(label_path)
        self.cache, self.items = list_items(cache, task, output_path.parent)
        self.item_indices = {item.key: index for index, item in enumerate(self.items)}
        self.search = SpanSearch(self.cache, self.items, task)
        self._run_directory = run_directory
        self._run_mistakes = find_run_mistakes(run, self.items, task) if run else []
        self._export_job: ExportJob | None = None
        self._score: tuple[Labels, AuditScore | None] = ({}, None)
        table = LabelTable(output_path, self.items, task)
        predictor_class = RecordingPredictor if task == SEGMENTATION else ClipPredictor
        self.predictor: Predictor = predictor_class(self.cache, table)
        self._resources = ExitStack()
        self.files = self._resources.enter_context(
            open_label_store(table, existing_path or imported_path, initial_labels, import_options)
        )
        self.store = self.files.store
        self.editor = LabelEditor(self.store)
        self.queues = SuggestionQueues(self.store, self.predictor)
        self.blind_check = BlindCheck(self.store, self.predictor.candidates)
        self.trainer = BackgroundTrainer(self.store, self.predictor)
        self.players = PlayerPool(cache.recipe.read_options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()
        self.players.close()
        self.trainer.stop()

    def get_item_name(self, item_index: int) -> str:
        return "Name hidden" if self.blind_check.hides_names else self.items[item_index].clip.id

    def reveal_predictions(self, item_index: int) -> tuple[list[PredictedSpan], np.ndarray]:
        """Return an item's predictions and their confidence for display, or none in a blind check.

        A clip is then no longer drawn for a blind check.
        """
        if self.blind_check.is_active:
            return [], np.zeros(0)
        if saved := self._get_saved_predictions():
            spans, confidence = saved[item_index], np.zeros(0)
        else:
            spans = self.predictor.get_predictions(item_index)
            confidence = self.predictor.get_confidence(item_index)
        if spans and self.task == CLASSIFICATION:
            item = self.items[item_index]
            self.blind_check.mark_exposed(ItemSpan(item_index, item.start, item.end))
        names = {BACKGROUND, *(item.name for item in self.store.settings.classes)}
        return [span for span in spans if span.label in names], confidence

    def get_prediction_version(self, item_index: int) -> int:
        """Return a number that changes when the result of `reveal_predictions` does."""
        if self.blind_check.is_active:
            return -1
        return -2 if self._get_saved_predictions() else self.predictor.get_revision(item_index)

    def get_score(self) -> AuditScore | None:
        """Return the displayed model's score, or None during a blind check or a fit."""
        labels = self.store.labels
        if self.blind_check.is_active:
            return None
        if self._export_job and self._get_saved_predictions():
            return self._export_job.score
        if self._score[0] is not labels:
            if self.trainer.is_busy:
                return None
            predictor = self.predictor
            score = compute_audit_score(predictor.candidates, labels, predictor.get_predictions)
            self._score = labels, score
        return self._score[1]

    def suggest(
        self, queue: str, target: str | None = None, example: ItemSpan | None = None
    ) -> list[Suggestion]:
        """Return the next suggestions of one of `QUEUES`. `target` is a class or a search text."""
        check_choice("queue", queue, QUEUES)
        self.blind_check.require_inactive()
        if queue == "run":
            return self.queues.filter_mistakes(self._run_mistakes, BATCH_SIZE)
        if queue == "search":
            return self.queues.filter_matches(self.search.find_spans(target, example), BATCH_SIZE)
        self.trainer.wait_for_embeddings()
        if queue == "errors":
            return self.queues.find_label_errors(BATCH_SIZE)
        return self.queues.suggest_next(BATCH_SIZE, target if queue == "class" else None)

    def start_export(self) -> ExportJob:
        """Start to save a run and the totals, unless that is in progress for the same labels."""
        self.blind_check.require_inactive()
        job = self._export_job
        if job is None or not job.thread.is_alive() or job.labels is not self.store.labels:
            job = ExportJob(
                self.cache, self.store, self.predictor, self.trainer, self._run_directory, job
            )
            self._export_job = job
        return job

    def get_export_job(self) -> ExportJob | None:
        """Return the latest export, or None during a blind check."""
        return None if self.blind_check.is_active else self._export_job

    def _get_saved_predictions(self) -> list[list[PredictedSpan]] | None:
        """The page shows the saved run's model until the labels change."""
        job = self._export_job
        return job.predictions if job and job.labels is self.store.labels else None
