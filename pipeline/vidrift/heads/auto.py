"""The `auto` head: a blend of heads, fitted by grouped validation within the training clips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, cast

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor, nn

from vidrift.cache import Sequences
from vidrift.hardware import map_folds
from vidrift.heads.base import Head
from vidrift.heads.constraints import Constraints, Integer
from vidrift.heads.contract import deserialize_head, serialize_head
from vidrift.heads.registry import get_head_name, make_head
from vidrift.heads.ridge import MAX_SELECTION_CLIPS, RidgeHead
from vidrift.heads.storage import State, select_arrays
from vidrift.model_selection.folds import Split, sample_by_group
from vidrift.model_selection.target_types import TargetType
from vidrift.model_selection.targets import FoldResult, Targets

# In the order in which `budget` includes them: fast and usually accurate ones first.
MEMBERS = ("motion", "mean", "max", "esn-ridge", "pic", "timeception", "lstm", "actionvlad")
INNER_FOLD_COUNT = 3
RIDGE_COUNT = 4  # the first members, which use no global random state
FITS_PER_MEMBER = INNER_FOLD_COUNT + 1
MIN_BLEND_WEIGHT = 0.15  # a smaller weight is noise, and does not justify a fit


@dataclass(eq=False, repr=False, kw_only=True)
class AutoHead(Head):
    """`budget` is the maximum number of member fits per `fit`. Each member counts as four."""

    budget: int = 16

    constraints: ClassVar[Constraints] = {"budget": Integer(FITS_PER_MEMBER)}

    def cross_validate(
        self, clips: Sequences, targets: Targets, splits: Sequence[Split]
    ) -> Iterator[FoldResult]:
        self.check_settings()
        if len(clips) <= MAX_SELECTION_CLIPS and self.budget < FITS_PER_MEMBER * (RIDGE_COUNT + 1):
            yield from map_folds(partial(self._evaluate_split, clips, targets), splits)
            return
        blends = [self._fit_blend(clips[train], targets.take(train))[0] for train, _ in splits]
        sums = [np.zeros((len(test), targets.matrix.shape[1])) for _, test in splits]
        for name in MEMBERS:  # one call serves all of a member's splits, to reuse its summaries
            if indices := [index for index, blend in enumerate(blends) if name in blend]:
                member, used = self._make_member(name), [splits[index] for index in indices]
                for index, fold in zip(
                    indices, member.cross_validate(clips, targets, used), strict=True
                ):
                    probabilities = targets.type.activate(fold.logits)
                    sums[index] += blends[index][name] * probabilities
        for probabilities in sums:
            yield FoldResult(targets.type.invert_activation(torch.tensor(probabilities)).numpy())

    def module(self) -> nn.Module:
        members = [head.module() for head in self.heads_]
        return _BlendModule(members, list(self.blend_.values()), self.target_type_).eval()

    def _make_member(self, name: str) -> Head:
        return make_head(name, seed=self.seed, device=self.device, task=self.task)

    def _fit_blend(
        self, clips: Sequences, targets: Targets
    ) -> tuple[dict[str, float], dict[str, Head]]:
        """Return the members' weights, and those members that are already fitted to all clips.

        A ridge member's validation scores come in closed form from one fit. Others need folds.
        """
        sample = sample_by_group(targets.groups, MAX_SELECTION_CLIPS, self.seed)
        is_complete, clips, targets = len(sample) == len(clips), clips[sample], targets.take(sample)
        folds = targets.make_folds(INNER_FOLD_COUNT, self.seed)
        fitted: dict[str, Head] = {}
        probabilities = {}
        for name in MEMBERS[: self.budget // FITS_PER_MEMBER]:
            member = self._make_member(name)
            if isinstance(member, RidgeHead):
                fitted[name], logits = member, member.fit_targets(clips, targets).validation_logits_
            else:
                logits = np.zeros(targets.matrix.shape)
                for (_, test), fold in zip(
                    folds, member.cross_validate(clips, targets, folds), strict=True
                ):
                    logits[test] = fold.logits
            probabilities[name] = targets.type.activate(logits)
        weights = _fit_blend_weights(list(probabilities.values()), targets)
        blend = {name: w for name, w in zip(probabilities, weights, strict=True) if w}
        return blend, fitted if is_complete else {}

    def _fit(self, clips: Sequences, targets: Targets) -> None:
        self.blend_, fitted = self._fit_blend(clips, targets)
        self.heads_ = [
            fitted.get(name) or self._make_member(name).fit_targets(clips, targets)
            for name in self.blend_
        ]

    def _logits(self, clips: Sequences) -> np.ndarray:
        probabilities = [head.predict_proba(clips) for head in self.heads_]
        blended = np.tensordot(list(self.blend_.values()), probabilities, 1)
        return self.target_type_.invert_activation(torch.from_numpy(blended)).numpy()

    def _state(self) -> State:
        state = {"shares": np.array(list(self.blend_.values()))}
        for index, head in enumerate(self.heads_):
            state |= {f"{index}/{key}": array for key, array in serialize_head(head).items()}
        return state

    def _restore(self, state: State) -> None:
        weights = state["shares"].tolist()
        member_states = (select_arrays(state, f"{index}/") for index in range(len(weights)))
        self.heads_ = [cast(Head, deserialize_head(item, self.device)) for item in member_states]
        self.blend_ = dict(zip(map(get_head_name, self.heads_), weights, strict=True))


def _fit_blend_weights(probabilities: list[np.ndarray], targets: Targets) -> list[float]:
    """Regress the targets on the members' probabilities, with weights ≥ 0 that sum to 1."""
    sqrt_weights = np.sqrt(targets.compute_clip_weights("balanced"))[:, None]
    scales = sqrt_weights / targets.type.measure_scale(targets.matrix)[1]
    errors = [((member - targets.matrix) * scales).ravel() for member in probabilities]
    # With weights that sum to 1, the blend's error is the blend of the errors.
    system = np.vstack([np.ones(len(errors)), np.stack(errors, 1)])
    weights = nnls(system, np.eye(1, len(system))[0], maxiter=1000)[0]
    weights[weights < min(MIN_BLEND_WEIGHT * weights.sum(), weights.max())] = 0
    return (weights / weights.sum()).tolist()


class _BlendModule(nn.Module):
    def __init__(
        self, members: list[nn.Module], weights: list[float], target_type: TargetType
    ) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.weights = weights
        self.target_type = target_type

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        logits = torch.stack([member(steps, lengths) for member in self.members], 2)
        outputs = self.target_type.activate_tensor(logits, 1)
        return self.target_type.invert_activation(outputs @ logits.new_tensor(self.weights))
