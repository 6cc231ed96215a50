"""torch's SGD, Adam and AdamW, called in their functional form.

`torch.optim.Optimizer` imports the compiler, which takes longer than training a small head.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

SGD_MOMENTUM = 0.9
ADAM_EPSILONS = {"adam": 1e-4, "adamw": 1e-8}  # the first is the PIC paper's


class Optimizer:
    """Updates the parameters of `network` that require gradients. `GradScaler` accepts it.

    Attributes:
        param_groups: The parameters, grouped by the factor on their learning rate.
        state: The moments and the step count of each parameter.
    """

    def __init__(
        self,
        network: nn.Module,
        name: str,
        weight_decay: float,
        lr_multipliers: Mapping[str, float],
    ) -> None:
        self.name = name
        self.weight_decay = weight_decay
        by_multiplier: dict[float, list[Tensor]] = {}
        for key, parameter in network.named_parameters():
            if parameter.requires_grad:
                matches = (v for prefix, v in lr_multipliers.items() if key.startswith(prefix))
                by_multiplier.setdefault(next(matches, 1.0), []).append(parameter)
        self.param_groups: list[dict[str, Any]] = [
            {"params": parameters, "multiplier": multiplier}
            for multiplier, parameters in by_multiplier.items()
        ]
        self.state: dict[Tensor, dict[str, Tensor]] = {}

    def list_parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def get_state(self, parameter: Tensor) -> dict[str, Tensor]:
        """Return a parameter's state, created on first use: lazy layers start without a shape."""
        if parameter not in self.state:
            names = ["momentum_buffer"] if self.name == "sgd" else ["exp_avg", "exp_avg_sq"]
            self.state[parameter] = {name: torch.zeros_like(parameter) for name in names}
            self.state[parameter]["step"] = parameter.new_zeros((), dtype=torch.float32)
        return self.state[parameter]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            self._update_parameters(parameters, learning_rate * group["multiplier"])

    def _update_parameters(self, parameters: list[Any], learning_rate: float) -> None:
        gradients = [parameter.grad for parameter in parameters]
        states = [self.get_state(parameter) for parameter in parameters]
        options: Any = {"lr": learning_rate, "weight_decay": self.weight_decay, "maximize": False}
        if self.name == "sgd":
            buffers: list[Tensor | None] = [state["momentum_buffer"] for state in states]
            options |= {"momentum": SGD_MOMENTUM, "dampening": 0, "nesterov": False}
            sgd(parameters, gradients, buffers, **options)
            return
        adam(
            parameters,
            gradients,
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            decoupled_weight_decay=self.name == "adamw",
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            eps=ADAM_EPSILONS[self.name],
            **options,
        )
