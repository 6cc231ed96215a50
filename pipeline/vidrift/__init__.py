"""Turn your own videos into a classifier, labelled timelines, and measures of behaviour."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vidrift.lazy_exports import import_export

if TYPE_CHECKING:
    from vidrift import plugins as plugins
    from vidrift import retrieval as retrieval
    from vidrift import training as training
    from vidrift.analysis import agreement as agreement
    from vidrift.analysis import analyze as analyze
    from vidrift.annotation import annotate as annotate
    from vidrift.backbones import register_backbone as register_backbone
    from vidrift.cache import open_cache as open_cache
    from vidrift.cache.npy_io import import_features as import_features
    from vidrift.errors import VidriftError as VidriftError
    from vidrift.extraction import extract as extract
    from vidrift.finetuning import finetune as finetune
    from vidrift.heads import make_head as make_head
    from vidrift.heads import register_head as register_head
    from vidrift.inference import load_model as load_model
    from vidrift.labels import read_manifest as read_manifest
    from vidrift.progress import report_progress as report_progress
    from vidrift.retrieval import search as search
    from vidrift.retrieval.active_learning import suggest_clips as suggest_clips
    from vidrift.runs import open_run as open_run
    from vidrift.training import train as train
    from vidrift.video import read_frames as read_frames

__version__ = "0.3.0"

# Imported lazily: torch takes seconds to import, and decode workers must not load it.
_EXPORTS = {
    "VidriftError": "errors",
    "agreement": "analysis",
    "analyze": "analysis",
    "annotate": "annotation",
    "extract": "extraction",
    "finetune": "finetuning",
    "load_model": "inference",
    "make_head": "heads",
    "open_cache": "cache",
    "open_run": "runs",
    "import_features": "cache.npy_io",
    "register_backbone": "backbones",
    "register_head": "heads",
    "report_progress": "progress",
    "read_frames": "video",
    "read_manifest": "labels",
    "search": "retrieval",
    "suggest_clips": "retrieval.active_learning",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name in ("plugins", "retrieval", "training"):
        return import_module(f"vidrift.{name}")
    return import_export(__name__, _EXPORTS, name)


def __dir__() -> list[str]:
    return [*_EXPORTS, "__version__"]
