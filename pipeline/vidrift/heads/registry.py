"""Maps names to head classes: built-in, registered, installed as a plugin, or `MODULE:CLASS`."""

import pkgutil
import re
from typing import Any

from vidrift.errors import VidriftError
from vidrift.plugins import Registry, import_plugin

# Imported on first use: some need parts of scikit-learn and SciPy that are slow to load.
BUILTIN_HEADS = {
    "mean": "vidrift.heads.pooling:MeanHead",
    "max": "vidrift.heads.pooling:MaxHead",
    "sum": "vidrift.heads.pooling:SumHead",
    "esn-ridge": "vidrift.heads.esn:EsnRidgeHead",
    "esn-softmax": "vidrift.heads.esn:EsnSoftmaxHead",
    "cdn": "vidrift.heads.cdn:CdnHead",
    "pot": "vidrift.heads.pot:PotHead",
    "filters": "vidrift.heads.baselines:FiltersHead",
    "filters-lstm": "vidrift.heads.baselines:FiltersLstmHead",
    "lstm": "vidrift.heads.baselines:LstmHead",
    "pic": "vidrift.heads.pic:PicHead",
    "pic-ordered": "vidrift.heads.pic:PicOrderedHead",
    "pic-global": "vidrift.heads.pic:PicGlobalHead",
    "pic-inferred": "vidrift.heads.pic:PicInferredHead",
    "timeception": "vidrift.heads.baselines:TimeceptionHead",
    "nonlocal": "vidrift.heads.baselines:NonLocalHead",
    "actionvlad": "vidrift.heads.baselines:ActionVladHead",
    "motion": "vidrift.heads.motion:MotionHead",
    "auto": "vidrift.heads.auto:AutoHead",
}
ADAPTER = (
    "vidrift.heads.adapters:resolve_head_class"  # builds on the heads, so it is loaded like them
)
HEADS = Registry("head", BUILTIN_HEADS)
# Not among HEADS, which can all be fitted on any features.
BUILTIN_HEADS["zero-shot"] = "vidrift.heads.zero_shot:ZeroShotHead"
# The heads that label every step. Where steps are predicted, these names take precedence.
BUILTIN_STEP_HEADS = {
    "reservoir": "vidrift.segmentation.heads.reservoir:ReservoirStepHead",
    "ms-tcn": "vidrift.segmentation.heads.neural:TcnStepHead",
    "pic": "vidrift.segmentation.heads.neural:PicStepHead",
    "window": "vidrift.segmentation.heads.window:WindowHead",
}
FORMAT_2_STEP_HEAD = "vidrift.segmentation.heads.format2.head:Format2StepHead"

# Unregistered classes by MODULE:CLASS: those that the user named, and those of given instances.
_imported_classes: dict[str, type] = {}
_instance_classes: dict[str, type] = {}


def register_head(name: str, cls: type) -> None:
    """Make a class available as a head wherever a head's name is accepted.

    Register it again, in each process, before loading a model that uses it.

    Args:
        name: Letters, digits and `_-.:`. It replaces an earlier registration of that name.
        cls: One of three kinds of class. The keyword parameters of its constructor become
            settings, which can be swept.

            - A `torch.nn.Module` constructed from the channel count and the class count, whose
              `forward(steps, lengths)` maps zero-padded (batch, time, channels) features to
              (batch, classes) logits. See `vidrift.heads.adapters.ModuleHead` for other signatures.
            - A subclass of `Head`, or of `vidrift.segmentation.heads.StepHead`.
            - A scikit-learn-style classifier of lists of (steps, channels) arrays. See
              `vidrift.heads.adapters.EstimatorHead`.

    Raises:
        VidriftError: If `name` is invalid or built in, or `cls` is of none of these kinds.

    Example:
        >>> class MeanLinear(torch.nn.Linear):
        ...     def __init__(self, channels, classes):
        ...         super().__init__(channels, classes)
        ...     def forward(self, steps, lengths):
        ...         return super().forward(steps.sum(1) / lengths[:, None])
        >>> vidrift.register_head("mean-linear", MeanLinear)
        >>> run = vidrift.train("features", "mean-linear", epochs=2)
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.:-]*", name):
        raise VidriftError(f"The head name {name!r} is invalid. Use letters, digits and _-.: only.")
    if name in BUILTIN_HEADS:
        raise VidriftError(f'"{name}" is a built-in head. Register yours under another name.')
    pkgutil.resolve_name(ADAPTER)(cls)
    HEADS[name] = cls


def get_head_class(name: str, per_step: bool = False) -> Any:
    """Return the `BaseHead` subclass for a name, without importing what the name refers to.

    Args:
        name: A head's name, which may come from an untrusted file.
        per_step: Whether a name such as "pic" means the step head, instead of the clip head.

    Raises:
        VidriftError: If the name is unknown. The message says what to register.

    Example:
        >>> get_head_class("mean").__name__
        'MeanHead'
    """
    if name == FORMAT_2_STEP_HEAD:
        return pkgutil.resolve_name(name)
    is_clip_head = name in BUILTIN_HEADS or name in HEADS
    if name in BUILTIN_STEP_HEADS and (per_step or not is_clip_head):
        return pkgutil.resolve_name(BUILTIN_STEP_HEADS[name])
    if name in BUILTIN_HEADS:
        return pkgutil.resolve_name(BUILTIN_HEADS[name])
    found = HEADS.get(name) or _instance_classes.get(name) or HEADS.require(name)
    return pkgutil.resolve_name(ADAPTER)(found)


def make_head(name: str, per_step: bool = False, **settings: Any) -> Any:
    """Create an unfitted head.

    Args:
        name: A built-in, registered or installed head, or `MODULE:CLASS`, which is imported.
        per_step: Whether "pic" means the head that labels every step.
        **settings: The head's settings. The others keep their defaults.

    Returns:
        A `Head`, which is a scikit-learn classifier or regressor, or a `StepHead`.

    Raises:
        VidriftError: If the name or a setting is unknown.

    Example:
        >>> head = vidrift.make_head("esn-ridge", units=1200).fit(cache.sequences(), labels)
    """
    name = str(name)
    if ":" in name and name not in HEADS and name not in _instance_classes:
        _imported_classes[name] = import_plugin(name)
    return get_head_class(name, per_step).from_settings(settings)


def get_head_name(head: Any) -> str:
    """Return the name that a head is saved under: its registered name, or else `MODULE:CLASS`.

    From then on, `make_head` and `Head.load` accept that name in this process.

    Example:
        >>> get_head_name(make_head("pic"))
        'pic'
    """
    cls = head.adapted_class or type(head)
    reference = f"{cls.__module__}:{cls.__qualname__}".replace(".<locals>", "")
    for name, target in [
        *(BUILTIN_HEADS | HEADS).items(),
        *BUILTIN_STEP_HEADS.items(),
        *(_imported_classes | _instance_classes).items(),
    ]:
        if target in (cls, reference):
            return name
    _instance_classes[reference] = cls
    return reference
