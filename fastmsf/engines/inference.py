"""Putting a model into shape for reading: for the moment, or as a faster private copy."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from ..nn.conv_norm import ConvNorm

# Or one thread would put a model back in training mode while another still reads with it.
_changing_modes = threading.RLock()


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Eval mode for the block; then each submodule has its own mode again."""
    with _changing_modes:
        training = [part for part in module.modules() if part.training]
        if training:
            try:
                for part in training:
                    part.training = False
                yield
            finally:
                for part in training:
                    part.training = True
            return
    yield


def frozen_copy[Module: nn.Module](module: Module, *, fold: bool) -> Module:
    """A copy in eval mode and `channels_last`, with norms merged into convolutions if `fold`."""
    frozen = copy.deepcopy(module).eval().requires_grad_(False)
    for part in frozen.modules():
        # An adapter or a parametrisation computes more than its weight shows.
        if fold and isinstance(part, ConvNorm) and type(part.conv) is nn.Conv2d:
            part.fold()
    frozen.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return frozen


def tuned_copy[Module: nn.Module](
    module: Module, device: torch.device, autocast: torch.dtype | None
) -> Module:
    """A `frozen_copy` in the quickest form for `device`."""
    # On a GPU the norm's kernel does bias, residual and ReLU in one pass, so folding would add launches.
    tuned = frozen_copy(module, fold=device.type != "cuda")
    for part in tuned.modules():
        if autocast is not None and isinstance(part, ConvNorm):
            part.conv.to(autocast)
    return tuned
