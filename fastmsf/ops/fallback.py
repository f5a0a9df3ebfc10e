"""What lets a reference stand in for a launcher that has failed; `dispatch.py` says when."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def without_launches(launcher: Callable[..., list[Tensor]], *args: Any) -> list[Tensor]:
    from ..kernels.common import shapes_only

    with shapes_only():
        return launcher(*args)


def blank_results(launcher: Callable[..., list[Tensor]], *args: Any) -> list[Tensor]:
    """Unfilled tensors with the shapes, strides and types of `launcher(*args)`."""
    device = next(arg.device for arg in args if isinstance(arg, Tensor))
    return _blank(without_launches(launcher, *_blank(args, torch.device("meta"))), device)  # type: ignore[no-any-return]


def _blank(value: Any, device: torch.device) -> Any:
    if isinstance(value, Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=device)
    return [_blank(item, device) for item in value] if isinstance(value, list | tuple) else value


def laid_out_like(results: list[Tensor], blanks: list[Tensor]) -> list[Tensor]:
    return [blank.copy_(result) for blank, result in zip(blanks, results, strict=False)]


def differentiate_reference(
    reference: Callable[..., Any], grad: Tensor, needs: list[bool], args: Sequence[Any]
) -> list[Tensor | None]:
    """Run `reference` again, for the gradients of the leading arguments that `needs` marks."""
    # Autograd is off inside an operator, and only leaving inference mode turns all of it on again.
    with torch.inference_mode(False):
        leading = [
            arg if arg is None else arg.detach().requires_grad_(needed)
            for arg, needed in zip(args, needs, strict=False)
        ]
        out = reference(*leading, *args[len(needs) :])
        leaves: list[Any] = [arg for arg, needed in zip(leading, needs, strict=True) if needed]
        first = out if isinstance(out, Tensor) else out[0]
        grads = iter(torch.autograd.grad(first, leaves, grad, materialize_grads=True))
    return [next(grads) if needed else None for needed in needs]
