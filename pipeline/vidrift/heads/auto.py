"""The `auto` head: a blend of heads, fitted by grouped validation within the training clips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor, nn

from vidrift.cache import Sequences
from vidrift.heads.base import Head
from vidrift.heads.constraints import Constraints, Integer
from vidrift.heads.contract import deserialize_head, serialize_head
from vidrift.heads.registry import get_head_name, make_head
from vidrift.heads.ridge import RidgeFold, RidgeHead, sample_selection_rows
from vidrift.heads.storage import State, select_arrays
from vidrift.model_selection.folds import Split
from vidrift.model_selection.target_types import TargetType
from vidrift.model_selection.targets import FoldResult, Targets

# In the order in which `budget` includes them: fast and usually accurate ones first.
MEMBERS = ("motion", "mean", "max", "esn-ridge", "pic", "timeception", "lstm", "actionvlad")
INNER_FOLD_COUNT = 3
FITS_PER_MEMBER = INNER_FOLD_COUNT + 1
MIN_BLEND_WEIGHT = 0.15  # a smaller weight is noise, and does not justify a fit
# The kernel of `motion` costs 0.3 MFLOP per pair of a clip and a landmark.
MAX_LANDMARKS = 300
MAX_KERNEL_PAIRS = 300_000
MAX_KERNEL_CLIPS = 10_000  # above this, too few landmarks remain, and the kernel is omitted


@dataclass(eq=False, repr=False, kw_only=True)
class AutoHead(Head):
    """`budget` is the maximum number of member fits per `fit`. Each member counts as four."""

    budget: int = 16

    constraints: ClassVar[Constraints] = {"budget": Integer(FITS_PER_MEMBER)}

    def cross_validate(
        self, clips: Sequences, targets: Targets, splits: Sequence[Split]
    ) -> Iterator[FoldResult]:
        """Each member is called for all splits at once, so that it summarizes each clip once."""
        self.check_settings()
        members = self._make_members(max(len(train) for train, _ in splits))
        # A split whose sample is its entire training set is tested by the same fit.
        sample_splits = []
        for train, test in splits:
            sample = train[sample_selection_rows(targets.groups[train], self.seed)]
            sample_splits.append((sample, test if len(sample) == len(train) else test[:0]))
        validation_logits: list[dict[str, np.ndarray]] = [{} for _ in splits]
        test_logits: dict[tuple[str, int], np.ndarray] = {}
        for name, member in members.items():
            folds = self._validate_member(member, clips, targets, sample_splits)
            for index, (logits, tested) in enumerate(folds):
                validation_logits[index][name] = logits
                if len(tested):
                    test_logits[name, index] = tested
        blends = [
            _fit_blend(logits, targets.take(sample))
            for logits, (sample, _) in zip(validation_logits, sample_splits, strict=True)
        ]
        for name, member in members.items():
            pending = {
                index: split
                for index, split in enumerate(splits)
                if name in blends[index] and (name, index) not in test_logits
            }
            if pending:
                results = member.cross_validate(clips, targets, list(pending.values()))
                for index, result in zip(pending, results, strict=True):
                    test_logits[name, index] = result.logits
        for index, blend in enumerate(blends):
            outputs = [targets.type.apply_activation(test_logits[name, index]) for name in blend]
            yield FoldResult(_average_outputs(outputs, blend, targets.type))

    def module(self) -> nn.Module:
        members = [head.module() for head in self.heads_]
        return _BlendModule(members, list(self.blend_.values()), self.target_type_).eval()

    def _make_members(self, clip_count: int) -> dict[str, Head]:
        members = {
            name: make_head(name, seed=self.seed, device=self.device, task=self.task)
            for name in MEMBERS[: self.budget // FITS_PER_MEMBER]
        }
        landmark_count = min(MAX_KERNEL_PAIRS // clip_count, MAX_LANDMARKS)
        if clip_count > MAX_KERNEL_CLIPS:
            landmark_count = 0
        members["motion"].set_params(landmarks=landmark_count)
        return members

    def _validate_member(
        self, member: Head, clips: Sequences, targets: Targets, splits: Sequence[Split]
    ) -> Iterator[RidgeFold]:
        """A ridge member's validation logits come from one fit. Other members need folds."""
        if not isinstance(member, RidgeHead):
            for train, _ in splits:
                logits = self._predict_inner_folds(member, clips[train], targets.take(train))
                yield RidgeFold(logits, logits[:0])
            return
        used = np.unique(np.concatenate([rows for split in splits for rows in split]))
        renumbered = [(used.searchsorted(train), used.searchsorted(test)) for train, test in splits]
        yield from member.fit_folds(clips[used], targets.take(used), renumbered)

    def _predict_inner_folds(self, member: Head, clips: Sequences, targets: Targets) -> np.ndarray:
        logits = np.zeros(targets.matrix.shape)
        splits = targets.make_folds(INNER_FOLD_COUNT, self.seed)
        results = member.cross_validate(clips, targets, splits)
        for (_, test), result in zip(splits, results, strict=True):
            logits[test] = result.logits
        return logits

    def _fit(self, clips: Sequences, targets: Targets) -> None:
        members = self._make_members(len(clips))
        sample = sample_selection_rows(targets.groups, self.seed)
        sample_targets = targets.take(sample)
        logits = {}
        for name, member in members.items():
            if isinstance(member, RidgeHead):
                logits[name] = member.fit_targets(clips[sample], sample_targets).validation_logits_
            else:
                logits[name] = self._predict_inner_folds(member, clips[sample], sample_targets)
        self.blend_ = _fit_blend(logits, sample_targets)
        self.heads_ = [members[name] for name in self.blend_]
        for head in self.heads_:
            if len(sample) < len(clips) or not isinstance(head, RidgeHead):
                head.fit_targets(clips, targets)

    def _logits(self, clips: Sequences) -> np.ndarray:
        outputs = [head.predict_proba(clips) for head in self.heads_]
        return _average_outputs(outputs, self.blend_, self.target_type_)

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


def _fit_blend(logits: dict[str, np.ndarray], targets: Targets) -> dict[str, float]:
    """Regress the targets on the members' outputs. Return the weights > 0, which sum to 1."""
    probabilities = map(targets.type.apply_activation, logits.values())
    sqrt_weights = np.sqrt(targets.compute_clip_weights("balanced"))[:, None]
    scales = sqrt_weights / targets.type.measure_scale(targets.matrix)[1]
    errors = [((member - targets.matrix) * scales).ravel() for member in probabilities]
    # With weights that sum to 1, the blend's error is the blend of the errors.
    system = np.vstack([np.ones(len(errors)), np.stack(errors, 1)])
    weights = nnls(system, np.eye(1, len(system))[0], maxiter=1000)[0]
    weights[weights < min(MIN_BLEND_WEIGHT * weights.sum(), weights.max())] = 0
    normalized = (weights / weights.sum()).tolist()
    return {name: weight for name, weight in zip(logits, normalized, strict=True) if weight}


def _average_outputs(
    outputs: list[np.ndarray], blend: dict[str, float], target_type: TargetType
) -> np.ndarray:
    """Return the logits of the weighted mean of the members' probabilities or values."""
    blended = np.tensordot(list(blend.values()), outputs, 1)
    return target_type.invert_activation(torch.from_numpy(blended)).numpy()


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
