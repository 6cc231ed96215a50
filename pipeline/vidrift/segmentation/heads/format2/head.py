"""A step head that was loaded from a run of format 2."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from vidrift.errors import VidriftError
from vidrift.heads import make_head
from vidrift.heads.constraints import Constraints
from vidrift.heads.storage import State
from vidrift.segmentation.heads.encoded import EncodedStepHead, TimeScales
from vidrift.segmentation.heads.format2.encoder import Format2Encoder
from vidrift.segmentation.heads.format2.leaky_reservoir import LeakyReservoir
from vidrift.segmentation.sections import SectionLabels, StepArray


@dataclass(eq=False, repr=False, kw_only=True)
class Format2StepHead(EncodedStepHead):
    """`stored_head` and `stored_settings` are those of the head that the run was trained with."""

    stored_head: str = "reservoir"
    stored_settings: dict[str, Any] = field(default_factory=dict)

    constraints: ClassVar[Constraints] = {"stored_head": ("reservoir", "ms-tcn", "pic")}

    @property
    def centers_recordings(self) -> bool:
        return bool(self.state_["centers_recordings"])

    def build_encoder(self) -> Any:
        return Format2Encoder(self.step_shape_[0], self.time_scales_.pool)

    def build_network(self, channels: int, class_count: int) -> Any:
        if self.stored_head != "reservoir":
            head = make_head(self.stored_head, per_step=True, **self.stored_settings)
            head.check_settings()
            head.target_type_ = self.target_type_
            return head.build_network(channels, class_count)
        scales = self.time_scales_
        fastest = 0.15 * min(scales.median, 2 * scales.shortest) / scales.pool
        slowest = max(4.5 * scales.median, scales.longest) / scales.pool
        low, high = (min(max(value, 0.7), 256) for value in (fastest, slowest))
        return LeakyReservoir(channels, class_count, np.geomspace(low, high, num=4).tolist())

    @torch.no_grad()
    def classify_last_step(self, steps: Tensor) -> np.ndarray:
        lengths = torch.tensor([steps.shape[1]])
        if isinstance(self.network_, LeakyReservoir):
            logits = self.network_.compute_causal_logits(steps, lengths)
        else:
            logits = self.network_(steps, lengths)
        calibration = replace(
            self.calibration_,
            slope=self.state_["causal_calibration.slope"].tolist(),
            offset=self.state_["causal_calibration.offset"].tolist(),
        )
        return calibration.compute_outputs(logits[:, -1].numpy())[0]

    def _fit(self, recordings: Sequence[StepArray], labels: SectionLabels) -> None:
        raise VidriftError(f"A stored head cannot be fitted. Use `head={self.stored_head!r}`.")

    def _state(self) -> State:
        return self.state_

    def _restore(self, state: State) -> None:
        self.state_ = state
        pool = TimeScales(*state["time_scales"].tolist()).pool
        super()._restore(state | {"decoder.pool": np.array(pool)})
