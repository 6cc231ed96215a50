"""A user's `torch.nn.Module` as a head, trained by the loop of the built-in neural heads."""

import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from vidrift.errors import VidriftError
from vidrift.heads.adapters.settings import is_required, list_parameters, make_adapter_class
from vidrift.heads.constraints import Integer
from vidrift.heads.trained import TrainedHead
from vidrift.nn.classifier import Embedding, SequenceClassifier
from vidrift.nn.padding import fill_padding, make_length_mask, resolve_lengths, sample_center_steps
from vidrift.nn.summaries import mean_over_cells

FIXED_STEP_COUNT = 32  # the default of `steps` for a module that cannot ignore padding
# The constructor parameters that receive each value.
CONSTRUCTOR_ROLES = {
    "step_shape": "step_shape",
    **dict.fromkeys(
        ("channels", "in_channels", "in_features", "input_dim", "input_size"), "channels"
    ),
    **dict.fromkeys(("classes", "num_classes", "n_classes", "out_features"), "classes"),
}


@dataclass(eq=False, repr=False, kw_only=True)
class ModuleHead(TrainedHead):
    """The head that `register_head` makes of a `torch.nn.Module` subclass.

    The constructor receives the channel count and the class count. They are matched to the names
    in CONSTRUCTOR_ROLES, or else to its two parameters without defaults. Its other parameters
    become settings, as do those of `TrainedHead`.

    `forward` receives standardized float features of shape (batch, time, channels), padded with
    zeros. A spatial grid is averaged, unless the constructor has a `step_shape` parameter. It
    returns (batch, classes) logits, or a tuple that starts with them. Its further parameters are:

    - `lengths`, or any name with `len`: (batch,) step counts, on the device of the features.
    - `padding_mask`, or any mask with `pad` in its name: (batch, time), True at padding.
    - `attention_mask`, or another mask without a default: (batch, time), True at valid steps.
    - None of these: every clip is resampled to `steps` steps (32), so that there is no padding.

    Example:
        >>> head = vidrift.make_head("my_heads:GruHead", hidden=64, epochs=20)  # doctest: +SKIP
    """

    # These apply to the built-in projection and readouts. As class variables they are not settings.
    dropout: ClassVar[float] = 0.0  # type: ignore[misc]
    input_dropout: ClassVar[float] = 0.0  # type: ignore[misc]
    width: ClassVar[None] = None  # type: ignore[misc]

    adapted_settings: ClassVar[tuple[str, ...]]
    constructor_roles: ClassVar[dict[str, str]]  # by parameter name
    forward_roles: ClassVar[dict[str, str]]

    @classmethod
    def make_subclass(cls, module_class: type[nn.Module]) -> type["ModuleHead"]:
        parameters = list_parameters(module_class.__init__)
        roles = _match_constructor_parameters(module_class, parameters)
        forward_roles = _match_forward_parameters(module_class)
        attributes: dict[str, Any] = {
            "constructor_roles": roles,
            "forward_roles": forward_roles,
            "default_overrides": {"mixup": 0.0}
            | ({} if forward_roles else {"steps": FIXED_STEP_COUNT}),
            "constraints": {} if forward_roles else {"steps": Integer(1, 100_000)},
        }
        others = [parameter for parameter in parameters if parameter.name not in roles]
        free_names = ("dropout", "input_dropout", "width")
        return make_adapter_class(cls, module_class, others, attributes, free_names)

    def _make_network(self, step_shape: tuple[int, ...], class_count: int) -> SequenceClassifier:
        values = {"step_shape": step_shape, "channels": step_shape[0], "classes": class_count}
        arguments = {name: values[role] for name, role in self.constructor_roles.items()}
        arguments |= {name: getattr(self, name) for name in self.adapted_settings}
        call = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
        with _translate_errors(f"{self.adapted_class.__name__}({call}) failed"):
            module = self.adapted_class(**arguments)
        max_steps, mixup = self.setting("steps"), self.setting("mixup")
        keeps_grid = "step_shape" in self.constructor_roles.values()
        adapter = _ModuleAdapter(module, self.forward_roles, class_count, max_steps, keeps_grid)
        embedding = Embedding(step_shape[0])
        return SequenceClassifier(embedding, adapter, nn.Identity(), max_steps, mixup)


class _ModuleAdapter(nn.Module):
    """Converts a temporal layer's inputs to the arguments of the user's `forward`."""

    def __init__(
        self,
        module: nn.Module,
        roles: dict[str, str],
        class_count: int,
        step_count: int,
        keeps_grid: bool,
    ) -> None:
        super().__init__()
        self.module, self.roles, self.class_count = module, roles, class_count
        self.step_count, self.keeps_grid = step_count, keeps_grid

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, C, T, ...) -> (B, classes)."""
        steps = fill_padding(steps, lengths).transpose(1, 2)
        steps = steps if self.keeps_grid else mean_over_cells(steps)
        lengths = resolve_lengths(steps, lengths, time_axis=1)
        if not self.roles:
            steps = sample_center_steps(steps, lengths, self.step_count)
        mask = make_length_mask(lengths, steps.shape[1])
        values = {"lengths": lengths, "valid_mask": mask, "padding_mask": ~mask}
        arguments = {name: values[role] for name, role in self.roles.items()}
        method = f"{type(self.module).__name__}.forward"
        failure = f"failed on (batch, time, channels) features of shape {tuple(steps.shape)}"
        if torch.compiler.is_exporting():
            failure = "cannot be exported with a dynamic batch size and length"
        with _translate_errors(f"{method} {failure}"):
            output = self.module(steps.contiguous(), **arguments)
        logits = output[0] if isinstance(output, tuple) else output
        expected = (steps.shape[0], self.class_count)
        if not isinstance(logits, Tensor) or logits.shape != expected:
            actual = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise VidriftError(
                f"{method} must return logits of shape (batch, classes) = {expected}, not {actual}."
            )
        return logits


def _match_constructor_parameters(
    module_class: type[nn.Module], parameters: list[inspect.Parameter]
) -> dict[str, str]:
    """Return the role, a value of CONSTRUCTOR_ROLES, of each parameter that vidrift supplies."""
    required = [parameter.name for parameter in parameters if is_required(parameter)]
    roles: dict[str, str] = {}
    optional = [p.name for p in parameters if p.default is None or type(p.default) is int]
    for name in [*required, *optional]:
        if name in CONSTRUCTOR_ROLES and CONSTRUCTOR_ROLES[name] not in roles.values():
            roles[name] = CONSTRUCTOR_ROLES[name]
    has_input = {"channels", "step_shape"} & set(roles.values())
    missing = [] if has_input else ["channels"]
    missing += [] if "classes" in roles.values() else ["classes"]
    unmatched = [name for name in required if name not in roles]
    if len(unmatched) == len(missing):
        roles |= dict(zip(unmatched, missing, strict=True))
    elif missing and (unmatched or "classes" in missing):  # lazy layers need no channel count
        raise VidriftError(
            f"Cannot tell which parameters of {module_class.__name__}"
            f"({', '.join(parameter.name for parameter in parameters)}) are the channel count and "
            "the class count. Define __init__(self, channels, classes, ...)."
        )
    return roles


def _match_forward_parameters(module_class: type[nn.Module]) -> dict[str, str]:
    """Return "lengths", "padding_mask" or "valid_mask" for the parameters after the features."""
    parameters, roles = list_parameters(module_class.forward), {}
    for parameter in parameters[1:]:
        name = parameter.name.lower()
        if not (is_required(parameter) or parameter.default is None):
            continue
        if "len" in name and "max" not in name:
            roles[parameter.name] = "lengths"
        elif "mask" in name and "pad" in name:
            roles[parameter.name] = "padding_mask"
        # The polarity of an optional `mask` is a guess, and omitting it is always correct.
        elif name == "attention_mask" or ("mask" in name and is_required(parameter)):
            roles[parameter.name] = "valid_mask"
    unmatched = [
        item.name for item in parameters[1:] if is_required(item) and item.name not in roles
    ]
    if len(parameters) == 2 and unmatched:
        return {unmatched[0]: "lengths"}
    if unmatched or module_class.forward is nn.Module.forward:
        raise VidriftError(
            f"Cannot call {module_class.__name__}.forward"
            f"({', '.join(parameter.name for parameter in parameters)}). Define "
            "forward(self, steps, lengths), and give any further parameter a default."
        )
    return roles


@contextmanager
def _translate_errors(message: str) -> Iterator[None]:
    """Report an exception from the user's module with its location, which needs no traceback."""
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = [frame for frame in frames if not frame.filename.startswith(torch.__path__[0])][-1]
        cause = str(error).strip().partition("\n")[0]
        raise VidriftError(
            f"{frame.filename}, line {frame.lineno}: {message}. {type(error).__name__}: {cause}"
        ) from error
