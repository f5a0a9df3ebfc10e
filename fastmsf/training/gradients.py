"""The forward and backward passes of a step: as in a plain loop, or in a form that can be captured."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from .._plumbing.graphs import Graphs
from ..nn.text_head import Output
from ..ops import current_backend

_ALIGNMENT = 8  # elements; fused optimisers vectorise only aligned tensors


class PlainGradients:
    """Autograd's own gradients. Without a graph or other ranks, copying them to one buffer is a loss."""

    def __init__(self, model: nn.Module, bfloat16: bool) -> None:
        self.model, self.bfloat16 = model, bfloat16
        self.parameters = list(model.parameters())
        self.tensors: list[Tensor] = []
        """The memory that holds every gradient."""

    def compute(self, images: Tensor, targets: Tensor) -> Output:
        """Set each parameter's `.grad`."""
        self.tensors = []
        for parameter in self.parameters:
            parameter.grad = None
        logits, loss = _forward(self.model, self.bfloat16, images, targets)
        with torch.autocast(images.device.type, enabled=False):
            loss.backward()
        self.tensors = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        return Output(logits.detach(), loss.detach())


class FlatGradients:
    """The loss and all gradients in one buffer, so that one call can average, measure or scale them.

    `undo` takes back a forward pass's side effects, and `ranks` is the process group to average over.
    """

    def __init__(
        self, model: nn.Module, bfloat16: bool, undo: Callable[[], None], capture: bool, ranks: Any
    ) -> None:
        self.modules, self.parameters, self.ranks = list(model.modules()), list(model.parameters()), ranks
        if len(kinds := {(parameter.device, parameter.dtype) for parameter in self.parameters}) != 1:
            raise ValueError(
                f"the parameters must share one device and dtype, but have {sorted(map(str, kinds))}"
            )
        starts = [_ALIGNMENT]
        for parameter in self.parameters:
            starts.append(starts[-1] - -parameter.numel() // _ALIGNMENT * _ALIGNMENT)
        self.flat = flat = self.parameters[0].new_zeros(starts[-1])
        self.tensors = [flat[_ALIGNMENT:]]
        self.views = [
            flat.as_strided(parameter.shape, torch.empty_like(parameter, device="meta").stride(), start)
            for parameter, start in zip(self.parameters, starts, strict=False)
        ]

        def forget() -> None:
            undo()
            flat.fill_(torch.nan)  # or a replay that wrote nothing would pass for right

        # A new shape runs several times, but not on every rank, so collectives would not pair up.
        capture = capture and not any(isinstance(module, nn.SyncBatchNorm) for module in self.modules)
        # No method of this object, since a cycle would leave the graphs to the garbage collector.
        self.graphs = Graphs(partial(_differentiate, model, bfloat16, flat, self.views), forget, capture)

    def compute(self, images: Tensor, targets: Tensor) -> Output:
        """Point each parameter's `.grad` at its share of the buffer, and fill that."""
        variant = (
            current_backend(),
            *[module.training for module in self.modules],
            *[parameter.requires_grad for parameter in self.parameters],
        )
        logits, loss, _ = self.graphs(images.detach(), targets, variant=variant)
        if self.ranks is not None:
            dist.all_reduce(self.flat.div_(self.ranks.size()), group=self.ranks)
        for parameter, view in zip(self.parameters, self.views, strict=True):
            wanted = view if parameter.requires_grad else None
            if parameter.grad is not wanted:
                parameter.grad = wanted
        return Output(logits.clone(), loss.clone())


def copy_each(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """`target.copy_(source)` for each pair, in one launch where PyTorch offers that."""
    if hasattr(torch, "_foreach_copy_"):
        torch._foreach_copy_(list(targets), list(sources))
    else:
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source)


def _forward(
    model: Callable[..., Any], bfloat16: bool, images: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    # Inside a caller's autocast, the cache would keep the cast weights of an earlier step.
    with torch.autocast(images.device.type, torch.bfloat16, enabled=bfloat16, cache_enabled=False):
        output = model(images, targets)
    return output.logits, output.loss


def _differentiate(
    model: nn.Module, bfloat16: bool, flat: Tensor, views: list[Tensor], images: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The logits, and the loss and the gradients as they lie in `flat`. A frozen parameter's are zero."""
    # Fresh leaves: DDP or an old loss ties the parameters' own to a stream that cannot be captured.
    leaves = {
        name: weight.detach().requires_grad_(weight.requires_grad)
        for name, weight in model.named_parameters()
    }
    logits, loss = _forward(
        lambda *inputs: torch.func.functional_call(model, leaves, inputs), bfloat16, images, targets
    )
    live = [(leaf, view) for leaf, view in zip(leaves.values(), views, strict=True) if leaf.requires_grad]
    with torch.autocast(images.device.type, enabled=False):
        gradients = torch.autograd.grad(loss, [leaf for leaf, _ in live], materialize_grads=True)
    flat.zero_()[0].copy_(loss.detach())
    pairs = [(view, gradient) for (_, view), gradient in zip(live, gradients, strict=True)]
    # One pair with unequal strides would turn the single launch into one for every pair.
    for alike in (True, False):
        if chosen := [pair for pair in pairs if (pair[0].stride() == pair[1].stride()) == alike]:
            copy_each([view for view, _ in chosen], [gradient for _, gradient in chosen])
    return logits.detach(), flat[0], flat[_ALIGNMENT:]
