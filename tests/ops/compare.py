"""The one way that tests compare an op with its equation, and watch what it launches."""

from contextlib import contextmanager
from importlib import import_module
from itertools import count
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import fastmsf

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def with_gradients(function, args, grad=None):
    """[output, *gradients of the float arguments], and the incoming gradient used."""
    args = [arg.detach().requires_grad_() if is_float(arg) else arg for arg in args]
    out = function(*args)
    grad = torch.randn_like(out) if grad is None else grad.to(out.dtype)
    leaves = [arg for arg in args if is_float(arg)]
    return [out.detach(), *torch.autograd.grad(out, leaves, grad, materialize_grads=True)], grad


def assert_accurate(actual, exact, peer, what="", roundings=32):
    """`actual` may err twice as much as `peer` does, plus a rounding floor scaled to the data."""
    assert actual.shape == exact.shape, what
    assert actual.dtype == peer.dtype, what
    if exact.numel():
        scale = exact.abs().max().item()
        # One rounding to the stored type, and `roundings` in the accumulator.
        accumulator = torch.promote_types(actual.dtype, torch.float32)
        floor = (torch.finfo(actual.dtype).eps + roundings * torch.finfo(accumulator).eps) * scale
        allowed = 2 * (peer.double() - exact).abs().max().item() + floor
        error = (actual.double() - exact).abs().max().item()
        assert error <= allowed, f"{what}: off by {error:.3g}, over {allowed:.3g} at scale {scale:.3g}"


def assert_matches_equation(function, equation, args, backend, grad=None):
    """Output and gradients on `backend`, against `equation` in float64.

    The yardstick is the same equation in float32, rounded to each result's dtype.
    """
    with fastmsf.use_backend(backend), recorded_launches() as launches:
        actual, grad = with_gradients(function, args, grad)
    if actual[0].numel():
        assert bool(launches.kernels) == (backend == "triton")
    exact, peer = (
        with_gradients(equation, [arg.to(dtype) if is_float(arg) else arg for arg in args], grad)[0]
        for dtype in (torch.float64, torch.float32)
    )
    floats = [arg for arg in args if is_float(arg)]
    assert [gradient.dtype for gradient in actual[1:]] == [arg.dtype for arg in floats]
    for index, (ours, truth, rough) in enumerate(zip(actual, exact, peer, strict=True)):
        what = f"gradient {index - 1}" if index else "output"
        if ours.dtype == torch.float64:
            torch.testing.assert_close(ours, truth, rtol=1e-10, atol=1e-10, msg=lambda m, w=what: f"{w}: {m}")
        else:
            assert_accurate(ours, truth, rough.to(ours.dtype), what)


class Launches(TorchDispatchMode):
    """The Triton kernels and the ATen calls that do work. Fresh buffers are filled with NaN."""

    def __init__(self, watch):
        super().__init__()
        self.watch = watch or (lambda *_: None)
        self.kernels, self.aten, self.inside_kernel = [], [], False

    def __len__(self):
        return len(self.kernels) + len(self.aten)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        name = operator.overloadpacket.__name__
        if self.inside_kernel or operator.is_view or name == "_unsafe_view":
            return result
        if "empty" not in name:
            self.aten.append(name)
            self.watch(name, operator.overloadpacket, args, result)
        elif result.is_floating_point():
            result.fill_(torch.nan)
        return result


@contextmanager
def recorded_launches(execute=True, watch=None):
    """Yield the `Launches` of the block. With `execute=False`, kernels are counted but not run.

    `watch(name, operator, arguments, result)` sees each launch; a kernel has no operator or result.
    """
    from triton import JITFunction, knobs
    from triton.runtime.interpreter import InterpretedFunction

    from fastmsf.kernels.common import Prepared

    kind = InterpretedFunction if knobs.runtime.interpret else JITFunction
    run, launches = kind.run, Launches(watch)

    def record(kernel, *args, **kwargs):
        launches.kernels.append(kernel.fn.__name__)
        launches.watch(kernel.fn.__name__, None, args, None)
        launches.inside_kernel = True
        try:
            return run(kernel, *args, **kwargs) if execute else None
        finally:
            launches.inside_kernel = False

    def unprepared(prepared, *args):
        prepared.start = None
        call(prepared, *args)

    call = Prepared.__call__
    with (
        mock.patch.object(kind, "run", record),
        mock.patch.object(Prepared, "__call__", unprepared),
        launches,
    ):
        yield launches


@contextmanager
def failing_kernels(op, direction, error=None, after=0):
    """`auto` as on a GPU, where launches in one direction fail after the first `after`. Lists failures."""
    launcher, failures, numbers = getattr(op.kernels, direction), [], count()

    def refuse(name, operator, *_):
        if operator is None and next(numbers) >= after:
            failures.append(name)
            raise error or RuntimeError("no room")

    def failing(*args):
        with recorded_launches(watch=refuse):
            return launcher(*args)

    def chosen(*args):
        return launcher(*args) if common.is_shapes_only() else failing(*args)

    common = import_module("fastmsf.kernels.common")
    with (
        mock.patch.object(op, "failed", False),
        mock.patch.object(op, "takes_kernels", lambda *_: True),
        mock.patch.object(op.kernels, direction, chosen),
    ):
        yield failures
