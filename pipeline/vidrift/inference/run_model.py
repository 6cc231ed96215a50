"""Loads the fitted head of a run. This imports torch and scikit-learn."""

from vidrift.files import PathLike
from vidrift.hardware import select_device
from vidrift.heads import BaseHead
from vidrift.inference.features import FeatureProvider
from vidrift.inference.predictor import ModelParts
from vidrift.inference.training_summary import TrainingSummary
from vidrift.inference.zero_shot import ZeroShotRun, is_zero_shot_reference
from vidrift.runs import Run, open_run
from vidrift.runs.run import REMEDY
from vidrift.runs.serialization import read_reference


def load_run_parts(
    run: PathLike | Run,
    head: str | None,
    device: str,
    cache: PathLike,
    keep_features: bool,
    precision: str,
) -> ModelParts:
    """Implement `load_model` for a run."""
    select_device(device)
    run = ZeroShotRun(str(run), cache) if is_zero_shot_reference(run) else open_run(run)
    saved = run.get_saved_model(head)
    provider = FeatureProvider(saved, cache, keep_features, precision, device, saved.join_scaling)
    reference = read_reference(saved.reference_file, REMEDY) if saved.reference_file else None
    return ModelParts(
        path=run.path,
        name=head or run.description["best"],
        head=BaseHead.load(saved.file, device).get_inner_head(),
        provider=provider,
        training=TrainingSummary.from_run(run),
        novelty=reference.novelty if reference else None,
        run=run,
        reference=reference,
    )
