"""`vidrift.load_model`, which imports only what the run or the model file needs."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from vidrift.files import PathLike

if TYPE_CHECKING:
    from vidrift.inference.model import Model
    from vidrift.inference.predictor import ModelParts
    from vidrift.runs import Run


def load_model(
    run: "PathLike | Run" = "runs",
    head: str | None = None,
    device: str = "auto",
    *,
    cache: PathLike = "features",
    keep_features: bool = False,
    precision: str = "auto",
) -> "Model":
    """Load a run's fitted head, or a model file, for prediction. No code from either is run.

    Args:
        run: A run, its directory, or a parent directory, of which the latest run is used.
            "zero-shot:NAME,NAME" is a model made from these class names alone. A file of
            `Model.export_onnx(with_backbone=True)` runs on the CPU, without torch.
        head: The name of a head that the run kept. The default is the best one.
        device: "auto", "cpu", "cuda" or "cuda:N".
        cache: Where to look up videos by content, in addition to the run's caches.
        keep_features: Whether to store the features of new videos under `cache`.
        precision: The backbone's precision: "auto", "fp32", "bf16" or "fp16".

    Returns:
        The model. A custom backbone must be registered before it predicts on a new video.

    Raises:
        VidriftError: If there is no such run or head, or the run or file is corrupt.

    Example:
        >>> model = vidrift.load_model("runs/first")
        >>> model.predict("new.mp4").label
        'spin'
    """
    options = (head, device, cache, keep_features, precision)
    if isinstance(run, str | os.PathLike) and _is_model_file(Path(run).expanduser()):
        parts = _load_model_file(Path(run).expanduser(), options)
    else:
        from vidrift.inference.run_model import load_run_parts

        parts = load_run_parts(run, *options)
    from vidrift.inference.model import Model

    return Model(parts)


def _load_model_file(
    path: Path, options: tuple[str | None, str, PathLike, bool, str]
) -> "ModelParts":
    from vidrift.inference.model_file import read_model_file
    from vidrift.inference.onnx_runner import create_file_runner

    file = read_model_file(path)
    runner = create_file_runner(file)  # loads the backbone during the remaining imports
    from vidrift.inference.onnx_model import build_file_parts

    parts = build_file_parts(path, file, runner, *options)
    if runner is not None:
        runner.wait_until_loaded()  # the caller may overwrite the file next
    return parts


def _is_model_file(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not path.is_dir()
