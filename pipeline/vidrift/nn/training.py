"""The gradient-descent loop for heads and for backbones, with resumable checkpoints."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.amp import GradScaler

from vidrift.errors import VidriftError
from vidrift.files import write_atomically
from vidrift.nn.optimizer import Optimizer
from vidrift.nn.seeding import set_temporary_seed
from vidrift.progress import track_progress

WARMUP_FRACTION = 0.1  # of a cosine schedule


class Batch(NamedTuple):
    inputs: tuple[Tensor | None, ...]  # the network's arguments, on any device
    targets: Tensor  # (clips, classes)
    weights: Tensor  # (clips,)


class BatchSource(Protocol):
    def __len__(self) -> int:
        """Return the number of batches per epoch."""

    def iter_epoch(self, rng: np.random.Generator, /) -> Iterable[Batch]:
        """Yield one epoch. All randomness must come from `rng`, so that resuming is exact."""


@dataclass(frozen=True)
class TrainingConfig:
    epochs: int
    optimizer: str = "adamw"  # or "sgd" (momentum 0.9) and "adam" (ε = 1e-4), as in the PIC paper
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    cosine: bool = True  # linear warmup and cosine decay to 0; otherwise a constant rate
    max_grad_norm: float | None = None  # the gradient norm is clipped to this
    label_smoothing: float = 0.0  # of the softmax loss
    lr_multipliers: Mapping[str, float] = field(default_factory=dict)  # by parameter name prefix

    def get_learning_rate(self, progress: float) -> float:
        """Return the learning rate after the fraction `progress` of all updates."""
        if not self.cosine:
            return self.learning_rate
        angle = math.pi * max(progress - WARMUP_FRACTION, 0) / (1 - WARMUP_FRACTION)
        return self.learning_rate * min(progress / WARMUP_FRACTION, (1 + math.cos(angle)) / 2)


def train_network(
    network: nn.Module,
    batches: BatchSource,
    config: TrainingConfig,
    *,
    compute_loss: Callable[[Tensor, Batch], Tensor],
    device: torch.device,
    seed: int = 0,
    precision: torch.dtype = torch.float32,
    checkpoint: Path | None = None,
    title: str | None = None,
) -> np.ndarray:
    """Train the parameters that require gradients, and return each epoch's mean loss.

    The network is left on `device`, in eval mode. A `precision` below float32 is mixed precision.
    `checkpoint` is a file that is written after each epoch and resumed from if it exists, so its
    name must be unique to these settings and data. Progress is reported if there is a `title`.
    `compute_loss` takes the network's output and its batch.
    """
    network.to(device).train()
    optimizer = Optimizer(network, config.optimizer, config.weight_decay, config.lr_multipliers)
    scaler = GradScaler(device.type, enabled=precision == torch.float16)
    losses = []
    if checkpoint and checkpoint.exists():
        losses = _load_checkpoint(checkpoint, network, optimizer, scaler)
    update_count = config.epochs * len(batches)

    def train_batch(batch: Batch, learning_rate: float) -> Tensor:
        scale = scaler.get_scale()
        inputs = [x if x is None else x.to(device, non_blocking=True) for x in batch.inputs]
        with torch.autocast(device.type, precision, enabled=precision != torch.float32):
            logits = network(*inputs)
        loss = compute_loss(logits.float(), batch)
        scaler.scale(loss).backward()
        if config.max_grad_norm is not None:
            scaler.unscale_(optimizer)  # type: ignore[arg-type]
            nn.utils.clip_grad_norm_(network.parameters(), config.max_grad_norm)
        scaler.step(optimizer, learning_rate)  # type: ignore[arg-type]
        scaler.update()
        network.zero_grad()
        # The scaler skips an update whose fp16 gradients overflow. Short runs need each: retry it.
        was_skipped = 1 <= scaler.get_scale() < scale
        return train_batch(batch, learning_rate) if was_skipped else loss.detach()

    remaining_count = update_count - len(losses) * len(batches)
    with track_progress(title, remaining_count, "batches") if title else nullcontext() as advance:
        for epoch in range(len(losses), config.epochs):
            rng, batch_losses = np.random.default_rng([seed, epoch]), []
            with set_temporary_seed(int(rng.integers(2**63)), device):
                for update, batch in enumerate(batches.iter_epoch(rng), epoch * len(batches)):
                    learning_rate = config.get_learning_rate((update + 0.5) / update_count)
                    batch_losses.append(train_batch(batch, learning_rate))
                    if advance:
                        advance()
            losses.append(torch.stack(batch_losses).mean().item())
            if not math.isfinite(losses[-1]):
                raise VidriftError(
                    f"Training diverged in epoch {epoch + 1}: the loss is {losses[-1]}. "
                    f"Use a learning rate below {config.learning_rate:g}."
                )
            if checkpoint:
                _save_checkpoint(checkpoint, network, optimizer, scaler, losses)
    network.eval()
    return np.array(losses)


def make_batch_loss(
    compute_losses: Callable[[Tensor, Tensor, float], Tensor], label_smoothing: float = 0.0
) -> Callable[[Tensor, Batch], Tensor]:
    """Return the weighted mean of a target type's `compute_losses`, for `train_network`."""

    def compute_loss(logits: Tensor, batch: Batch) -> Tensor:
        losses = compute_losses(logits, batch.targets.to(logits), label_smoothing)
        return (losses * batch.weights.to(logits)).mean()

    return compute_loss


def _save_checkpoint(
    path: Path, network: nn.Module, optimizer: Optimizer, scaler: GradScaler, losses: list[float]
) -> None:
    states = {"network": network.state_dict()}
    for index, parameter in enumerate(optimizer.list_parameters()):
        states[str(index)] = optimizer.state.get(parameter, {})
    tensors = {  # cloned, because safetensors rejects tied weights
        f"{owner}/{name}": value.cpu().clone(memory_format=torch.contiguous_format)
        for owner, state in states.items()
        for name, value in state.items()
    }
    metadata = {"losses": json.dumps(losses), "scaler": json.dumps(scaler.state_dict())}
    write_atomically(path, save(tensors, metadata))


def _load_checkpoint(
    path: Path, network: nn.Module, optimizer: Optimizer, scaler: GradScaler
) -> list[float]:
    """Restore the training state, and return the completed epochs' losses."""
    states: dict[str, dict[str, Tensor]] = {}
    try:
        with safe_open(path, "pt") as file:
            metadata = {key: json.loads(text) for key, text in (file.metadata() or {}).items()}
            for key in file.keys():  # noqa: SIM118
                owner, _, name = key.partition("/")
                states.setdefault(owner, {})[name] = file.get_tensor(key).clone()
        network.load_state_dict(states.pop("network"))
        parameters = optimizer.list_parameters()
        for index, state in states.items():
            for name, value in state.items():
                optimizer.get_state(parameters[int(index)])[name].copy_(value)
        if metadata["scaler"]:
            scaler.load_state_dict(metadata["scaler"])
        return metadata["losses"]
    except (OSError, SafetensorError, LookupError, ValueError, RuntimeError) as error:
        raise VidriftError(
            f"The checkpoint {path} is damaged, or belongs to another network. "
            "Delete it to train from the start."
        ) from error
