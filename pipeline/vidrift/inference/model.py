"""The public interface of a trained model."""

import os
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from vidrift.cache import Cache
from vidrift.datasets import Manifest
from vidrift.datasets.overrides import Columns
from vidrift.datasets.scan import is_video
from vidrift.errors import VideoError
from vidrift.files import PathLike
from vidrift.inference.features import CachedClip, make_sequences
from vidrift.inference.predictions import Prediction
from vidrift.inference.predictor import Predictor
from vidrift.inference.sources import InputSource, InputSources, SourceReader, select_crop
from vidrift.pose.file_names import detect_format
from vidrift.recipe import Box

# Methods import these modules when they run: classifying with a model file needs none of them.
if TYPE_CHECKING:
    from vidrift.inference.evaluation import EvaluationResult
    from vidrift.inference.streaming import StreamPrediction
    from vidrift.segmentation.timeline import Timeline

# Sources that always give a list. `Iterable` would also match a string.
ListSource = Cache | Manifest | list[Any] | tuple[InputSource, ...]


class Model(Predictor):
    """A fitted head, with the recipe of its features. Create it with `load_model`.

    A run's backbone is loaded when a video first needs it, and then retained.

    Attributes:
        classes: The class names, in the order of the probabilities.
        head: The fitted head, whose classes are indices into `classes`.
        multi_label: Whether a clip can have several labels.
        run: The run that the head belongs to. A model file has none, and so cannot `evaluate`,
            `watch` or `export_onnx`.

    Example:
        >>> vidrift.load_model("runs/first").predict("new.mp4").label
        'spin'
    """

    @overload
    def predict(self, source: ListSource, **options: Any) -> list[Prediction]: ...
    @overload
    def predict(self, source: InputSources, **options: Any) -> Prediction | list[Prediction]: ...
    def predict(self, source: InputSources, **options: Any) -> Prediction | list[Prediction]:
        """Classify one video file, or all the clips of other sources.

        Args:
            source: A video, a directory, a label file, a cache, a `Manifest` or a list of them.
            **options: `crop` and `videos`, as in `predict_all`.

        Returns:
            A `Prediction` if `source` is the path of one video file, and otherwise a list.

        Raises:
            VideoError: If `source` is one video file that cannot be read.

        Example:
            >>> model.predict("new.mp4").label
            'spin'
            >>> len(model.predict(["new.mp4", "videos/"]))
            21
        """
        return _unpack_single_video(source, self.predict_all(source, **options))

    def predict_all(
        self,
        sources: InputSources,
        *,
        crop: Box | str | None = None,
        videos: PathLike | None = None,
    ) -> list[Prediction]:
        """Classify every clip of the sources. Videos that a cache contains are not decoded.

        Args:
            sources: A video, a directory, a label file, a cache, a `Manifest` or a list of them.
            crop: A box (x, y, width, height), or "none". The default is that of the training clips.
            videos: The directory that contains a label file's videos.

        Returns:
            One prediction per clip, in order. That of an unreadable clip has an `error`.

        Example:
            >>> {item.video: item.label for item in model.predict_all("new.mp4")}
            {'new.mp4': 'spin'}
        """
        inputs = SourceReader(self.recipes, self.training.crops, crop, videos).read_clips(sources)
        with self.provider.open_clips(inputs) as results:
            if cached := [item for item in results if isinstance(item, CachedClip)]:
                clips = make_sequences(cached)
                rows = zip(self.probabilities(clips), self.score_novelty(clips), strict=True)
        return [
            self.make_prediction(item.input.name, *next(rows))
            if isinstance(item, CachedClip)
            else Prediction(item.input.name, [], {}, self.multi_label, item.reason)
            for item in results
        ]

    @overload
    def timeline(self, source: ListSource, **options: Any) -> "list[Timeline]": ...
    @overload
    def timeline(self, source: InputSources, **options: Any) -> "Timeline | list[Timeline]": ...
    def timeline(self, source: InputSources, **options: Any) -> "Timeline | list[Timeline]":
        """Label the intervals of one video file, or of all the recordings of other sources.

        Args:
            source: As in `predict`.
            **options: The keyword arguments of `predict_timelines`.

        Returns:
            A `Timeline` if `source` is the path of one video file, and otherwise a list.

        Raises:
            VideoError: If `source` is one video file that cannot be read.

        Example:
            >>> count, seconds = model.timeline("day2.mp4", window=2, hop=0.5).totals["spin"]
        """
        return _unpack_single_video(source, self.predict_timelines(source, **options))

    def predict_timelines(
        self,
        sources: InputSources,
        *,
        window: float | None = None,
        hop: float | None = None,
        smooth: float | None = None,
        closed_set: bool = False,
        crop: Box | str | None = None,
        videos: PathLike | None = None,
    ) -> "list[Timeline]":
        """Label the intervals of full recordings.

        A segmentation run labels every step. Other runs use a sliding window, to which `window`,
        `hop` and `smooth` apply.

        Args:
            sources: As in `predict_all`, and so are `crop` and `videos`.
            window: In seconds. The default is the training window, or a typical clip's length.
            hop: In seconds. The default is the training hop, or a quarter of `window`.
            smooth: The radius of the smoothing, in seconds. The default is one window.
            closed_set: Assume that every moment shows one of the classes, so none is unfamiliar.

        Returns:
            One timeline per recording. That of an unreadable recording has an `error`.

        Example:
            >>> [timeline.intervals[-1].end for timeline in model.predict_timelines("recordings/")]
            [16.0, 16.0]
        """
        from vidrift.inference.timelines import check_background, make_timelines

        if not closed_set:
            check_background(self)
        inputs = SourceReader(self.recipes, self.training.crops, crop, videos).read_clips(sources)
        return make_timelines(self, inputs, window, hop, smooth, closed_set)

    def evaluate(
        self,
        sources: InputSources,
        *,
        crop: Box | str | None = None,
        videos: PathLike | None = None,
        group_by: str | None = None,
        columns: Columns | None = None,
        unmarked_ends: str | None = None,
    ) -> "EvaluationResult":
        """Score the model on those labelled clips that are unrelated to its training clips.

        Args:
            sources: As in `predict_all`, and so are `crop` and `videos`.
            group_by: A regular expression that finds each clip's group in its path.
            columns: The roles of a label file's columns, as in `read_manifest`.
            unmarked_ends: As in `train`.

        Returns:
            The scores, the number of excluded clips, and the clips that could not be read.

        Raises:
            VidriftError: If a class is unknown to the model, or no clip remains to be scored.

        Example:
            >>> accuracy = model.evaluate("other-camera/").evaluation.best.mean
        """
        self.require_run("an evaluation")
        from vidrift.inference.evaluation import evaluate_model

        reader = SourceReader(self.recipes, self.training.crops, crop, videos, group_by, columns)
        return evaluate_model(self, reader, sources, unmarked_ends)

    def watch(
        self,
        source: PathLike | int,
        *,
        window: float | None = None,
        crop: Box | str | None = None,
        drop: bool | None = None,
    ) -> Generator["StreamPrediction", None, None]:
        """Classify a stream as it arrives, in constant memory.

        Args:
            source: A camera's index, a pipe, a file, or "-" for standard input.
            window: The seconds of history to use. The default is a typical training clip's length.
                A segmentation run has no window.
            crop: As in `predict_all`.
            drop: Whether to skip steps to keep up. By default, only live input does.

        Returns:
            A generator of one prediction per step.

        Example:
            >>> for step in model.watch("new.mp4"):
            ...     print(step.seconds, step.prediction.label)
        """
        self.require_run("a stream")
        from vidrift.inference.streaming import classify_stream

        return classify_stream(self, source, window, select_crop(crop, self.training.crops), drop)

    def export_onnx(
        self, path: PathLike, *, with_backbone: bool = False, steps: int | None = None
    ) -> dict[str, Any]:
        """Write an ONNX graph from a batch of clips to calibrated probabilities.

        Args:
            path: The .onnx file to write.
            with_backbone: Whether the graph takes uint8 frames instead of features. The file is
                then self-contained: `load_model` opens it, without torch.
            steps: A fixed number of steps for the input. By default that axis is dynamic.

        Returns:
            The shapes of the graph's `inputs` and `outputs`, and its metadata.

        Example:
            >>> model.export_onnx("head.onnx")["inputs"]
            {'features': ['batch', 'steps', 512], 'length': ['batch']}
        """
        self.require_run("another export")
        from vidrift.inference.onnx_export import export_model

        return export_model(self, Path(path).expanduser(), with_backbone, steps)

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r}: {self.name}, {len(self.classes):,} classes)"


def _unpack_single_video(source: InputSources, results: Sequence["Prediction | Timeline"]) -> Any:
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    if path is None or Path(path).is_dir() or not (is_video(path) or detect_format(path)):
        return results
    if results[0].error:
        raise VideoError(results[0].video, results[0].error)
    return results[0]
