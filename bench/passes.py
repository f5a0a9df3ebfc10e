"""A function of tensors as a contender, for its forward pass or for both passes."""

import pytest
import torch

import fastmsf
from fastmsf.diagnostics.op_cases import TOLERANCES, Inputs, relative_error
from tests.ops.compare import recorded_launches

from .harness import DEVICE, ON_GPU, REHEARSAL, Contender

HALF = torch.bfloat16 if ON_GPU else torch.float32
both_passes = pytest.mark.parametrize(
    "backward", [pytest.param(True, id="backward"), pytest.param(False, id="forward", marks=pytest.mark.long)]
)


def inputs(batch, **options):
    return Inputs(batch, torch.device(DEVICE), HALF, **options)


def passes(function, leaves, backward, backend="reference", *, capturable=True, counted=True):
    """`function()` under the GPU's autocast, and then the gradients of `leaves` if `backward`."""
    incoming = []

    def run(backend=backend):
        precision = torch.autocast(DEVICE, HALF, enabled=ON_GPU, cache_enabled=False)
        with fastmsf.use_backend(backend), torch.set_grad_enabled(backward), precision:
            out = function()
        if not backward:
            return [out]
        if not incoming:  # the same values for every contender, in the layout of its output
            values = torch.randn(out.shape, generator=torch.Generator(DEVICE).manual_seed(1), device=DEVICE)
            incoming.append(torch.empty_like(out).copy_(values))
        return [out.detach(), *torch.autograd.grad(out, leaves, incoming)]

    contender = Contender(run, capturable, baseline=backend == "reference")
    if counted:
        try:
            run()
        except (torch.OutOfMemoryError, MemoryError):
            return contender
        # Ours are those of the Triton path, wherever this runs.
        with recorded_launches(execute=False) as launches:
            run("triton" if backend == "auto" else backend)
        contender.launches = len(launches)
    return contender


def assert_agree(ours, theirs):
    errors = [relative_error(*pair) for pair in zip(ours, theirs, strict=True)]
    assert all(error < TOLERANCES[HALF] for error in errors), errors


def first_in_a_rehearsal(cases):
    return cases[:1] if REHEARSAL else cases
