"""Softmax regression by full-batch Adam. All splits train together, in one matrix product."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from vidrift.hardware import select_device
from vidrift.model_selection.folds import Split
from vidrift.model_selection.target_types import TargetType
from vidrift.model_selection.targets import Targets

# The functional form, because torch.optim.Adam imports the compiler, which takes seconds.
_apply_adam = partial(
    adam, fused=True, amsgrad=False, maximize=False, beta1=0.9, beta2=0.999, eps=1e-8
)


@dataclass(eq=False, repr=False, kw_only=True)
class SoftmaxSolver:
    """Minimizes the cross-entropy from zero weights, with sigmoids for multi-label data.

    `scale` standardizes each feature on the training clips. `alpha` / 2 times the squared weights
    is added to the summed loss.
    """

    epochs: int = 200
    learning_rate: float = 5e-4
    alpha: float = 100.0
    scale: bool = True
    class_weight: str | None = "balanced"
    device: str = "auto"

    @torch.no_grad()
    def fit_splits(self, x: np.ndarray, targets: Targets, splits: Sequence[Split]) -> list[Any]:
        """Return the splits' weights, biases, training losses and test accuracies by epoch."""
        inputs = torch.from_numpy(x).to(select_device(self.device))
        clip_count, class_count = targets.matrix.shape
        count = len(splits)
        train_weights, test_weights = inputs.new_zeros(2, count, clip_count)
        for index, (train, test) in enumerate(splits):
            clip_weights = targets.take(train).compute_clip_weights(self.class_weight) / len(train)
            train_weights[index, train] = inputs.new_tensor(clip_weights)
            test_weights[index, test] = 1 / max(len(test), 1)
        columns, y_true = inputs.T.contiguous(), inputs.new_tensor(targets.matrix.T.copy())
        decay = inputs.new_tensor([self.alpha / len(train) for train, _ in splits])[:, None, None]
        # Standardization is folded into the weights, so that all splits use the same inputs.
        if self.scale:
            mean, inverse_std = _fit_standardization(inputs, splits)

        parameters = [inputs.new_zeros(count, class_count, size) for size in (len(columns), 1)]
        moments = [[torch.zeros_like(parameter) for parameter in parameters] for _ in range(2)]
        step_counts = [inputs.new_zeros(()) for _ in parameters]
        state: Any = (*moments, [], step_counts)
        curves = inputs.new_zeros(2, count, self.epochs + 1)
        for epoch in range(self.epochs + 1):
            weight, bias = parameters
            if self.scale:
                weight = weight * inverse_std
                bias = bias - weight @ mean.mT
            logits = (weight @ columns).add_(bias)
            y_pred, losses, is_correct = _evaluate_logits(logits, y_true, targets.type)
            curves[0, :, epoch] = (losses * train_weights).sum(1)
            curves[1, :, epoch] = (is_correct * test_weights).sum(1)
            if epoch == self.epochs:
                break
            errors = y_pred.sub_(y_true).mul_(train_weights[:, None])
            gradients = [errors @ inputs, errors.sum(2, True)]
            if self.scale:
                gradients[0].addcmul_(gradients[1], mean, value=-1).mul_(inverse_std)
            if self.alpha:
                gradients[0].addcmul_(parameters[0], decay)
            _apply_adam(parameters, gradients, *state, lr=self.learning_rate, weight_decay=0.0)
        return [result.cpu().numpy() for result in (weight, bias[..., 0], *curves[..., 1:])]


def _fit_standardization(inputs: Tensor, splits: Sequence[Split]) -> tuple[Tensor, Tensor]:
    """Return the training mean and inverse standard deviation, each (splits, 1, features)."""
    pairs = [torch.std_mean(inputs[train], 0, correction=0, keepdim=True) for train, _ in splits]
    std, mean = (torch.stack(column) for column in zip(*pairs, strict=True))
    # The floor bounds the test values of a feature that is nearly constant in training.
    floor = 0.1 * std.mean(2, keepdim=True) + 1e-4 * mean.abs() + 1e-12
    return mean, 1 / (std + floor)


def _evaluate_logits(logits: Tensor, y_true: Tensor, target_type: TargetType) -> tuple[Tensor, ...]:
    """(splits, classes, clips) logits -> probabilities, and each clip's loss and correctness."""
    probabilities = target_type.activate_tensor(logits, 1)
    is_correct = (probabilities * y_true).sum(1) >= probabilities.amax(1)
    return probabilities, target_type.compute_losses(logits, y_true, axis=1), is_correct
