"""Products with matrices that every step of a recurrence reuses, for training in half precision.

Autograd would take the matrices' gradient at each step and add these up in half precision, which is slow
and drops the small terms. Here each step only leaves its two factors, and one product sums over all steps.
"""

from typing import Any

import torch
from torch import Tensor

from .dispatch import is_exporting

_Factors = dict[object, tuple[Tensor, Tensor]]  # each step's input, and the gradient of its result


class StepProduct:
    """`torch.bmm` or `torch.baddbmm`, with `matrices` on the right.

    Args:
        deferred: False if a step's input is much larger than the matrices, and not worth gathering.
    """

    def __init__(self, matrices: Tensor, deferred: bool = True) -> None:
        self.is_plain = (
            matrices.dtype not in (torch.bfloat16, torch.float16)
            or not (matrices.requires_grad and torch.is_grad_enabled())
            or torch.compiler.is_compiling()
            or is_exporting()
        )
        self.factors: _Factors | None = {} if deferred and not self.is_plain else None
        self.matrices = matrices if self.factors is None else _SumOverSteps.apply(matrices, self.factors)

    def __call__(self, x: Tensor, offset: Tensor | None = None) -> Tensor:
        if self.is_plain:
            return _product(x, self.matrices, offset)
        return _Step.apply(x, self.matrices, offset, self.factors)  # type: ignore[no-any-return]


def _product(x: Tensor, matrices: Tensor, offset: Tensor | None) -> Tensor:
    return torch.bmm(x, matrices) if offset is None else torch.baddbmm(offset, x, matrices)


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, matrices: Tensor, offset: Tensor | None, factors: _Factors | None
    ) -> Tensor:
        ctx.save_for_backward(x, matrices)
        ctx.factors, ctx.step = factors, object()
        return _product(x, matrices, offset)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, matrices = ctx.saved_tensors
        grad_matrices = None
        if ctx.factors is not None and not torch.is_grad_enabled():
            ctx.factors[ctx.step] = x.detach(), grad
        else:
            if ctx.factors:  # left by a backward pass that did not ask for the matrices' gradient
                ctx.factors.clear()
            # For a tall `x`, a CPU takes this several times sooner than `x.mT @ grad`.
            grad_matrices = torch.bmm(grad.mT, x).mT
        return torch.bmm(grad, matrices.mT), grad_matrices, grad if ctx.needs_input_grad[2] else None, None


class _SumOverSteps(torch.autograd.Function):
    """The identity. Autograd reaches it after all the steps that used its result."""

    @staticmethod
    def forward(ctx: Any, matrices: Tensor, factors: _Factors) -> Tensor:
        ctx.factors = factors
        ctx.set_materialize_grads(False)
        return matrices.view_as(matrices)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if ctx.factors:
            inputs, grads = (torch.cat(parts, 1) for parts in zip(*ctx.factors.values(), strict=True))
            ctx.factors.clear()
            grad = _product(inputs.mT, grads, grad)
        return grad, None
