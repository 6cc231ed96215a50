"""Prints the results of `predict`: once, or for each path that arrives on standard input."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from vidrift.cli.output import print_result, sanitize_text, translate_document
from vidrift.errors import format_list
from vidrift.files import format_csv

if TYPE_CHECKING:
    from vidrift.inference import Prediction, Timeline

logger = logging.getLogger(__name__)


@dataclass
class ResultPrinter:
    """With `is_streaming`, JSON is one object per line, and a csv header is printed once."""

    classes: list[str]
    output_format: Literal["table", "csv", "json"]
    output_directory: Path | None
    is_streaming: bool
    has_failures: bool = False
    _has_header: bool = False

    def make_failure(self, video: str, reason: str, is_timeline: bool, multi_label: bool) -> Any:
        from vidrift.inference import Prediction, Timeline

        if is_timeline:
            return Timeline(video, self.classes, error=reason)
        return Prediction(video, [], {}, multi_label, reason)

    def print_predictions(self, predictions: Sequence["Prediction"]) -> None:
        from vidrift.inference.predictions import format_probability_rows, format_summary_rows

        table = format_summary_rows(predictions)
        blocks = ["\t".join(row) for row in table[1:]] if self.is_streaming else [table]
        self._print(predictions, format_probability_rows(predictions, self.classes), blocks)

    def print_timelines(self, timelines: Sequence["Timeline"]) -> None:
        from vidrift.report import timeline_files

        rows = timeline_files.make_interval_rows(timelines)
        has_results = not all(item.error for item in timelines)
        blocks = [rows, "", timeline_files.make_total_rows(timelines)] if has_results else []
        self._print(timelines, rows, blocks)
        if names := [item.video for item in timelines if item.trained_on]:
            logger.warning(f"Trained on, so more accurate than new footage: {format_list(names)}.")
        if self.output_directory is not None:
            for path in timeline_files.write_timelines(timelines, self.output_directory):
                logger.info(f"Wrote {path}")
        elif has_results and not self.is_streaming:
            logger.info("Add --out DIR for csv files and a page.")

    def _print(self, results: Sequence[Any], rows: list[list[Any]], blocks: Sequence[Any]) -> None:
        self.has_failures |= any(item.error for item in results)
        documents = [item.to_json() for item in results]
        if self.output_format == "csv":
            print(sanitize_text(format_csv(rows[self._has_header :])), end="")
            self._has_header = True
        elif self.output_format == "json" and self.is_streaming:
            for document in documents:
                print(json.dumps(translate_document(document)))
        else:
            print_result(self.output_format == "json", documents, *blocks)
