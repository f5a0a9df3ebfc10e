"""Training every head of a model, when the user's loss looks only at the main logits.

Reading relies on the backward decoder and on CTC too. Left without a gradient, they would fall behind the
encoder, and DDP would refuse the step. So each head that the user's loss ignores learns from its own loss,
with a weight that follows the size of the user's gradient through loss scaling and accumulation.
"""

from typing import Any

import torch
from torch import Tensor

# As if every step were this wrong at least. It bounds the weight once the labels are learnt.
_SMALLEST_ERROR = 0.1


class TrainOtherHeads(torch.autograd.Function):
    """The identity on `losses` and on the logits. `losses` is led by those of the heads in `logits`.

    Args:
        losses: (terms,), each as it counts in the model's own loss.
        nll: (batch, steps), of the main decoder.
        symbols: what the model's own loss divides the main decoder's summed `nll` by.
        steps: how many entries of `nll` count.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(losses: Tensor, nll: Tensor, symbols: Tensor, steps: Tensor, *logits: Tensor) -> Any:
        return losses.clone(), *(each.clone() for each in logits)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[:4])
        if not torch.compiler.is_compiling():  # a compiled graph is always given zeros
            ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, grad_losses: Tensor | None, *grads: Tensor | None) -> Any:
        if grads[0] is None:
            return grad_losses, None, None, None, *grads
        losses, nll, symbols, steps = (each.detach() for each in ctx.saved_tensors)
        # The norm that the gradient would have under the model's own loss, were each error on one class.
        usual = (2 * (-nll).expm1().square().sum() + _SMALLEST_ERROR**2 * steps).sqrt() / symbols
        weight = torch.linalg.vector_norm(grads[0].detach(), dtype=losses.dtype) / usual
        ignored = [weight.new_ones(()) if each is None else ~each.any() for each in grads]
        ignored += [weight.new_ones(())] * (len(losses) - len(grads))
        shares = torch.stack([each.to(losses.dtype) for each in ignored]) * weight
        if grad_losses is not None:  # the model's own loss trains them all
            shares = torch.where(grad_losses.any(), grad_losses, shares)
        return shares, None, None, None, *grads
