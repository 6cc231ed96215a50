"""Keeps a predictor up to date with the labels, in a background thread."""

import logging
import threading

from vidrift.annotation.intervals import Labels
from vidrift.annotation.predictor import Predictor
from vidrift.annotation.store import LabelStore
from vidrift.errors import VidriftError

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.03


class BackgroundTrainer:
    """A change of the labels abandons the current prediction pass and starts a new fit.

    Attributes:
        error: The failure of the last fit or of the embeddings, or None.
    """

    def __init__(self, store: LabelStore, predictor: Predictor) -> None:
        self._store, self._predictor = store, predictor
        self._completed_labels: Labels | None = None
        self._embedding_error: str | None = None
        self._fit_error: str | None = None
        self._is_stopped, self._has_embeddings = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run_updates, daemon=True)
        self._thread.start()

    @property
    def error(self) -> str | None:
        return self._embedding_error or self._fit_error

    @property
    def is_busy(self) -> bool:
        return not self._embedding_error and self._completed_labels is not self._store.labels

    def wait_until_idle(self) -> None:
        while self.is_busy and not self._is_stopped.wait(POLL_SECONDS):
            pass

    def wait_for_embeddings(self) -> None:
        self._has_embeddings.wait()
        if self._embedding_error:
            raise VidriftError(self._embedding_error)

    def stop(self) -> None:
        self._is_stopped.set()
        self._thread.join()

    def _run_updates(self) -> None:
        try:
            for _ in self._predictor.compute_embeddings():
                if self._is_stopped.is_set():
                    break
        except Exception as error:  # labelling continues without a model
            self._embedding_error = describe_failure("Indexing the footage", error)
        self._has_embeddings.set()
        while not self._embedding_error and not self._is_stopped.wait(POLL_SECONDS):
            if self.is_busy:
                self._update(self._store.labels)

    def _update(self, labels: Labels) -> None:
        try:
            for _ in self._predictor.update(labels):
                self._fit_error = None
                if self._is_stopped.is_set() or labels is not self._store.labels:
                    return
        except Exception as error:
            self._fit_error = describe_failure("Training", error)
        self._completed_labels = labels


def describe_failure(activity: str, error: Exception) -> str:
    """Return a message for the page. An unexpected error is also logged with its traceback."""
    if not isinstance(error, VidriftError | OSError):
        logger.error(f"{activity} failed.", exc_info=error)
    return f"{activity} failed: {error}"
