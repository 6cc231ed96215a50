"""The base class of the heads that are trained by gradient descent, and its presets."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

from vidrift.cache import Sequences
from vidrift.errors import VidriftError
from vidrift.files import PathLike
from vidrift.hardware import get_training_dtype, select_device
from vidrift.heads.base import NetworkHead
from vidrift.heads.constraints import CLASS_WEIGHTS, Constraints, Integer, Real
from vidrift.heads.reduction import ReducedEmbedding, fit_ridge_directions
from vidrift.heads.storage import State, select_tensors
from vidrift.model_selection.targets import Targets
from vidrift.nn.batching import ClipBatches, choose_steps, iter_inference_batches
from vidrift.nn.classifier import Embedding, SequenceClassifier
from vidrift.nn.seeding import lock_global_generator
from vidrift.nn.training import TrainingConfig, make_batch_loss, train_network
from vidrift.recipe import DEFAULT_SEGMENT_LENGTH, Sampling

AUTO: Any = "auto"
# What "auto" resolves to: by default, and in the PIC paper, which omits `steps` and `hidden`.
AUTO_VALUES = {
    "epochs": (AUTO, 100),
    "optimizer": ("adamw", "sgd"),
    "class_weight": ("balanced", None),
    "mixup": (1.0, 0.0),
    "width": (128, None),
    "steps": (128, 64),
    "hidden": (128, 512),
    "layers": (2, 4),
    "keys": (32, 32),
    "values": (32, 32),
}
PRESETS: dict[str, dict[str, Any]] = {  # each data set's overrides of the paper's values
    "breakfast": {},
    "charades": {"keys": 128, "values": 128, "layers": 3},
    "multithumos": {"keys": 64, "values": 64},
}
OPTIMIZERS = {
    "adamw": {"learning_rate": 0.003, "weight_decay": 0.05},
    "sgd": {"learning_rate": 0.1, "weight_decay": 1e-5},
    "adam": {"learning_rate": 0.01, "weight_decay": 0.0},
}
DEFAULT_EPOCHS = 30
MIN_UPDATES = 200
# A projection that starts from a ridge regression needs fewer epochs.
WARM_START_EPOCHS = 11
WARM_START_MIN_UPDATES = 70
TRAINING_LENGTH_QUANTILE = 0.75  # longer clips would pad every batch to their length
MIN_TRAINING_STEPS = 32
PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
MIN_MIXED_PRECISION_VALUES = 2**20  # in a smaller batch, the casts cost more than they save
MAX_SAMPLE_CLIPS, MAX_SAMPLE_VALUES = 256, 2**23  # for standardization and clustering


def _check_optional_directory(name: str, value: object) -> None:
    if not isinstance(value, str | Path | None):
        raise VidriftError(f"{name} must be the path of a directory, not {value!r}.")


@dataclass(eq=False, repr=False, kw_only=True)
class TrainedHead(NetworkHead):
    """A network trained by gradient descent. A subclass implements `_layers`.

    A setting left at "auto" takes the preset's value, or else a default for small data sets.

    Args:
        preset: The PIC paper's recipe for "breakfast", "charades" or "multithumos".
        epochs: By default 30, or as many as give 200 updates. For PIC with a `width` projection,
            11, or as many as give 70 updates.
        batch_size: The maximum number of clips per batch.
        optimizer: "adamw", "sgd" or "adam".
        learning_rate: By default, it depends on the optimizer.
        weight_decay: By default, it depends on the optimizer.
        dropout: The dropout rate in the readout.
        input_dropout: The noise before the `width` projection, as a channel dropout rate.
        mixup: The mixup strength, from 0 to 1.
        class_weight: "balanced" samples every class equally often; None, every clip.
        width: The channel count after a learned projection. None disables it.
        steps: Longer clips are subsampled to this step count. None uses all steps.
        precision: "fp32", "bf16" or "fp16" for training.
        checkpoint: A directory to save to after each epoch, and to resume from.

    Example:
        >>> from vidrift.nn.lstm import MeanLstm
        >>> class RecurrentHead(TrainedHead):
        ...     def _layers(self, channels, classes):
        ...         return MeanLstm(channels, units=64), torch.nn.Linear(64, classes)
        >>> head = RecurrentHead(epochs=20).fit(clips, labels)
    """

    preset: str | None = None
    epochs: int = AUTO
    batch_size: int = 32
    optimizer: str = AUTO
    learning_rate: float = AUTO
    weight_decay: float = AUTO
    dropout: float = 0.5
    input_dropout: float = 0.7
    mixup: float = AUTO
    class_weight: str | None = AUTO
    width: int | None = AUTO
    steps: int | None = AUTO
    precision: str = AUTO
    checkpoint: PathLike | None = None

    constraints: ClassVar[Constraints] = {
        "preset": (*PRESETS, None),
        "epochs": Integer(1, 100_000, also=(AUTO,)),
        "batch_size": Integer(1, 100_000),
        "optimizer": OPTIMIZERS,
        "learning_rate": Real(1e-9, 100),
        "weight_decay": Real(0, 100),
        "dropout": Real(0, 0.99),
        "input_dropout": Real(0, 0.99),
        "mixup": Real(0, 1),
        "class_weight": CLASS_WEIGHTS,
        "width": Integer(1, 16_384, also=(None,)),
        "steps": Integer(1, 100_000, also=(None,)),
        "precision": (AUTO, *PRECISIONS),
        "checkpoint": _check_optional_directory,
        # These are settings of several subclasses.
        "layers": Integer(1, 16),
        "hidden": Integer(1, 16_384),
        "units": Integer(1, 8192),
    }
    # A subclass's overrides of AUTO_VALUES: without a preset, and with any.
    default_overrides: ClassVar[dict[str, Any]] = {}
    preset_overrides: ClassVar[dict[str, Any]] = {}
    ridge_gain: ClassVar[float] = 2.0  # see `ReducedEmbedding`
    has_short_schedule: ClassVar[bool] = False  # after a warm start: fewer epochs, and fewer steps
    max_grad_norm: ClassVar[float | None] = None
    lr_multipliers: ClassVar[dict[str, float]] = {}
    required_methods: ClassVar[tuple[str, ...]] = ("_layers",)

    def setting(self, name: str) -> Any:
        """Return a setting's value in effect. `epochs` may stay "auto": it depends on the data.

        Example:
            >>> vidrift.make_head("pic", preset="breakfast").setting("layers")
            4
        """
        if (value := getattr(self, name)) != AUTO:
            return value
        if name in ("learning_rate", "weight_decay"):
            return OPTIMIZERS[self.setting("optimizer")][name]
        default, paper_value = AUTO_VALUES.get(name, (AUTO, AUTO))
        if self.preset is None:
            return self.default_overrides.get(name, default)
        return (PRESETS[self.preset] | self.preset_overrides).get(name, paper_value)

    def get_sampling_warning(self, sampling: Sampling) -> str | None:
        is_paper_sampling = (sampling.mode, sampling.length) == ("segments", DEFAULT_SEGMENT_LENGTH)
        if self.preset is None or is_paper_sampling:
            return None
        return (
            f"The PIC paper's {self.preset} recipe uses evenly spaced segments of 8 frames "
            f"(`segments={AUTO_VALUES['steps'][1]}`), but this cache was extracted with {sampling}."
        )

    def build_network(
        self, step_shape: tuple[int, ...], classes: int, clips: Sequences | None = None
    ) -> SequenceClassifier:
        """Build the untrained network.

        Args:
            step_shape: (channels,) or (channels, h, w).
            classes: The class count.
            clips: Training clips from which to fit the input standardization.

        Returns:
            A module from (batch, time, *step_shape) steps and (batch,) lengths to logits.

        Example:
            >>> network = vidrift.make_head("pic").build_network((1024, 7, 7), classes=10)
        """
        self.check_settings()
        with lock_global_generator(self.seed):
            network = self._make_network(step_shape, classes)
        if clips is not None:
            network.embedding.fit_standardization(_sample_descriptors(clips, self.seed))
        return network

    def make_training_config(
        self,
        batches_per_epoch: int,
        default_epochs: int = DEFAULT_EPOCHS,
        min_updates: int = MIN_UPDATES,
    ) -> TrainingConfig:
        epochs = self.setting("epochs")
        if epochs == AUTO:
            epochs = max(default_epochs, math.ceil(min_updates / batches_per_epoch))
        return TrainingConfig(
            epochs,
            self.setting("optimizer"),
            self.setting("learning_rate"),
            self.setting("weight_decay"),
            cosine=self.preset is None,
            max_grad_norm=self.max_grad_norm,
            label_smoothing=0.0 if self.preset else 0.1,
            lr_multipliers=self.lr_multipliers,
        )

    def get_training_dtype(self, clips: Sequences, device: torch.device) -> torch.dtype:
        """Return the compute type for training on `clips`. Prediction always uses float32."""
        if self.precision != AUTO:
            return PRECISIONS[self.precision]
        step_count = min(clips.lengths.mean(), self.setting("steps") or math.inf)
        size = min(self.batch_size, len(clips)) * step_count * math.prod(clips.step_shape)
        return get_training_dtype(device) if size >= MIN_MIXED_PRECISION_VALUES else torch.float32

    def _make_network(self, step_shape: tuple[int, ...], class_count: int) -> SequenceClassifier:
        embedding = Embedding(step_shape[0], self.setting("width"))
        temporal, readout = self._layers(embedding.width, class_count)
        max_steps, mixup = self.setting("steps"), self.setting("mixup")
        return SequenceClassifier(embedding, temporal, readout, max_steps, mixup)

    def _layers(self, channels: int, classes: int) -> tuple[nn.Module, nn.Module]:
        """Return a layer from (B, channels, T, ...) and lengths to vectors, and its readout."""
        raise NotImplementedError

    def _initialize_from_data(self, network: SequenceClassifier, descriptors: Tensor) -> None:
        """Fit the layers' initial values, if any depend on a (descriptors, channels) sample."""

    def _fit(self, clips: Sequences, targets: Targets) -> None:
        mean, std = targets.type.measure_scale(targets.matrix)
        y_true = (targets.matrix - mean) / std
        network = self.build_network(clips.step_shape, y_true.shape[1])
        descriptors = _sample_descriptors(clips, self.seed)
        embedding = network.embedding
        embedding.fit_standardization(descriptors)
        if embedding.width == clips.step_shape[0]:
            self._initialize_from_data(network, descriptors)
            self._train_network(network, clips, clips, targets, y_true)
        else:
            device = select_device(self.device)
            directions = fit_ridge_directions(embedding, clips, y_true, self.seed)
            reduced = ReducedEmbedding(
                embedding, descriptors, directions, self.input_dropout, self.seed, self.ridge_gain
            )
            reduced.copy_weights_to(embedding)
            self._initialize_from_data(network, descriptors)
            inputs = reduced.reduce_clips(clips, embedding, device)
            network.add_module("embedding", reduced)
            self._train_network(network, inputs, clips, targets, y_true)
            reduced.copy_weights_to(embedding)
            network.embedding = embedding.to(device).eval()
        network.output_scale = (mean, std)
        self.network_ = network

    def _train_network(
        self,
        network: nn.Module,
        inputs: Sequences,
        clips: Sequences,
        targets: Targets,
        y_true: np.ndarray,
    ) -> None:
        """Train on `inputs`, which are `clips` or their reduction."""
        device = select_device(self.device)
        is_short = self.has_short_schedule and inputs is not clips
        max_steps = self.setting("steps")
        if is_short and self.steps == AUTO and self.preset is None:
            quantile = np.quantile(clips.lengths, TRAINING_LENGTH_QUANTILE)
            max_steps = min(max_steps, max(math.ceil(quantile), MIN_TRAINING_STEPS))
        weights = targets.compute_clip_weights(self.setting("class_weight"))
        is_cuda = device.type == "cuda"
        batches = ClipBatches(inputs, y_true, weights, self.batch_size, max_steps, is_cuda)
        if is_short:
            config = self.make_training_config(
                len(batches), WARM_START_EPOCHS, WARM_START_MIN_UPDATES
            )
        else:
            config = self.make_training_config(len(batches))
        self.loss_curve_ = train_network(
            network,
            batches,
            config,
            compute_loss=make_batch_loss(targets.type.compute_losses, config.label_smoothing),
            device=device,
            seed=self.seed,
            precision=self.get_training_dtype(inputs, device),
            checkpoint=self._get_checkpoint_path(clips, inputs.step_shape, targets),
            title="Training" if batches.is_streamed else None,
        )

    def _get_checkpoint_path(
        self, clips: Sequences, input_shape: tuple[int, ...], targets: Targets
    ) -> Path | None:
        """Return a path that is unique to this class, its settings, the labels and the features."""
        if self.checkpoint is None:
            return None
        names = sorted(self.get_params(deep=False).keys() - {"checkpoint", "device"})
        settings = [(name, self.setting(name)) for name in names]
        shapes = [input_shape, clips.lengths.tolist(), targets.type.name]
        hasher = xxhash.xxh3_128(json.dumps([settings, shapes], default=str).encode())
        hasher.update(targets.matrix.tobytes())
        for index in range(len(clips)):
            hasher.update(np.ascontiguousarray(clips.read(index)).data)
        name = f"{type(self).__name__}-{hasher.hexdigest()}.safetensors"
        return Path(self.checkpoint).expanduser() / name

    @torch.inference_mode()
    def _logits(self, clips: Sequences) -> np.ndarray:
        logits, network = np.empty((len(clips), len(self.classes_)), np.float32), self.network_
        device = network.embedding.mean.device
        for indices, batch in iter_inference_batches(clips, device, network.max_steps):
            logits[indices] = network(*batch).cpu().numpy()
        return logits

    def _state(self) -> State:
        scale = self.network_.output_scale
        return super()._state() | ({} if scale == (0, 1) else {"output_scale": np.array(scale)})

    def _restore(self, state: State) -> None:
        network = self.build_network(self.step_shape_, len(self.classes_))
        network.output_scale = tuple(state.pop("output_scale", np.array([0.0, 1.0])).tolist())
        network.load_state_dict(select_tensors(state))
        self.network_ = network.to(select_device(self.device)).eval()


def _sample_descriptors(clips: Sequences, seed: int) -> Tensor:
    """Return a (descriptors, channels) sample of the clips' steps and cells, in bounded memory."""
    rng, lengths, channels = np.random.default_rng(seed), clips.lengths, clips.step_shape[0]
    indices = np.sort(rng.permutation(len(clips))[:MAX_SAMPLE_CLIPS])
    count_per_clip, samples = max(MAX_SAMPLE_VALUES // (len(indices) * channels), 1), []
    for index in indices.tolist():
        clip = clips.read(index, choose_steps(lengths[index], count_per_clip, rng))
        cells = clip.reshape(len(clip), channels, -1)
        chosen = rng.permutation(len(cells) * cells.shape[2])[:count_per_clip]
        samples.append(torch.tensor(cells[chosen // cells.shape[2], :, chosen % cells.shape[2]]))
    return torch.cat(samples).float()
