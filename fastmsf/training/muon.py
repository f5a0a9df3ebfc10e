"""Muon (Jordan and others, 2024), which `torch.optim` offers for plain matrices only."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from .._plumbing.graphs import Graphs

_MOMENTUM = 0.95
# The published quintic: five rounds take every singular value near 1.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ADAMW_UPDATE_SIZE = 0.2


class MuonAdamW(torch.optim.Optimizer):
    """Groups marked `orthogonal` step along their orthogonalised momentum, and the others by AdamW.

    A convolution counts as one matrix, and a 3-D parameter as a stack of them.
    """

    def __init__(
        self,
        groups: list[dict[str, Any]],
        precision: torch.dtype,
        *,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.99),
        fused: bool = True,
        capture: bool = True,
    ) -> None:
        super().__init__(groups, {"lr": lr, "betas": betas, "fused": fused})
        # A graph spares the host the launches of hundreds of small products.
        self.orthogonalise_each = Graphs(
            lambda *stacks: [orthogonalise(stack, precision) for stack in stacks], enabled=capture
        )

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            update = self._orthogonal_step if group["orthogonal"] else self._adamw_step
            update(group, [parameter for parameter in group["params"] if parameter.grad is not None])

    def _adamw_step(self, group: dict[str, Any], parameters: list[Any]) -> None:
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = parameter.new_zeros((), dtype=torch.float32)
                state.update(exp_avg=torch.zeros_like(parameter), exp_avg_sq=torch.zeros_like(parameter))
        adamw(
            parameters,
            [parameter.grad for parameter in parameters],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=group["fused"],
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )

    def _orthogonal_step(self, group: dict[str, Any], parameters: list[Any]) -> None:
        by_shape = defaultdict(list)
        for parameter in parameters:
            state = self.state[parameter]
            if not state:
                state["momentum"] = torch.zeros_like(parameter)
            momentum = state["momentum"].lerp_(parameter.grad, 1 - _MOMENTUM)
            by_shape[parameter.shape].append((parameter, parameter.grad.lerp(momentum, _MOMENTUM)))
        stacks = [torch.stack([direction for _, direction in pairs]) for pairs in by_shape.values()]
        stacks = [stack.flatten(2) if stack.dim() == 5 else stack.flatten(0, -3) for stack in stacks]
        updates = self.orthogonalise_each(*stacks) if stacks else []
        for (shape, pairs), matrices in zip(by_shape.items(), updates, strict=True):
            rate = group["lr"] * _ADAMW_UPDATE_SIZE * max(matrices.shape[1:]) ** 0.5
            for (parameter, _), update in zip(pairs, matrices.reshape(-1, *shape), strict=True):
                parameter.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=rate)


def orthogonalise(matrices: Tensor, precision: torch.dtype) -> Tensor:
    """Each matrix of a stack with its singular values moved to about 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, precision).mT
    linear, cubic, quintic = _NEWTON_SCHULZ
    x: Tensor = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(precision).contiguous()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x
