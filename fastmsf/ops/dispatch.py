"""The one place where an op's reference and its kernels meet autograd and `torch.compile`.

The op `name` has a reference here in `ops/` and a module or package `kernels/<name>` with two launchers:

    forward(keep, *args) -> [*results, *kept]            `kept` only if `keep`
    backward(grad, kept, needs, *args) -> [a gradient or None for each leading argument]

`args` are the reference's, tensors first. Only the first result has a gradient. Launchers return
fresh tensors and read no tensor's values on the host, so that they also serve as their own fakes.

When a launcher fails under `auto`, the reference takes its place below autograd. So a compiled graph,
a pending backward pass and a checkpointed block all carry on with the tensors that they expect.
"""

import inspect
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from .backend import current_backend
from .fallback import blank_results, differentiate_reference, laid_out_like, without_launches


class Op[**Args, Result]:
    """Calls `reference` or the kernels of `name`, as the back end and the arguments decide.

    Args:
        results: how many tensors the reference returns.
        buffers: how many of the last tensor arguments may change before `backward`, which gets None for them.
        unsupported: given the arguments, why the kernels cannot take them, or None.
    """

    def __init__(
        self,
        name: str,
        reference: Callable[Args, Result],
        *,
        results: int = 1,
        buffers: int = 0,
        unsupported: Callable[..., str | None] | None = None,
    ) -> None:
        self.name = name
        self.reference: Callable[..., Any] = reference
        self.results = results
        self.buffers = buffers
        self.unsupported = unsupported
        self.failed = False
        self.custom_op = _register(self)

    @cached_property
    def kernels(self) -> ModuleType:
        try:
            return import_module(f"fastmsf.kernels.{self.name}")
        except ImportError as error:
            raise ImportError(f"the triton back end needs the triton package: {error}") from error

    def takes_kernels(self, *args: Any) -> bool:
        """Whether a call with these arguments goes to the launchers."""
        backend = current_backend()
        if backend == "reference" or (backend == "auto" and not args[0].is_cuda) or is_exporting():
            return False
        obstacle = None if self.unsupported is None else self.unsupported(*args)
        if backend == "triton":
            if obstacle is not None:
                raise ValueError(f"the triton back end cannot run {self.name}: {obstacle}")
            return True
        from .probe import triton_runs

        return obstacle is None and bool(triton_runs(args[0].device.index, self.name))

    def __call__(self, *args: Args.args, **kwargs: Args.kwargs) -> Result:
        if not self.takes_kernels(*args):
            return self.reference(*args, **kwargs)  # type: ignore[no-any-return]
        keep = torch.is_grad_enabled() and any(isinstance(arg, Tensor) and arg.requires_grad for arg in args)
        strict = current_backend() == "triton"
        if torch.compiler.is_compiling():
            outputs = self.custom_op(strict, keep, *args)
        elif keep:
            outputs = _Kernels.apply(strict, self, *args)
        else:
            outputs = self.forward(strict, False, *args)
        return outputs[0] if self.results == 1 else tuple(outputs[: self.results])  # type: ignore[no-any-return, return-value]

    def forward(self, strict: bool, *args: Any) -> list[Tensor]:
        return self._run(strict, self.kernels.forward, self.plain_forward, args)

    def backward(self, strict: bool, *args: Any) -> list[Tensor | None]:
        return self._run(strict, self.kernels.backward, self.plain_backward, args)

    def _run(
        self, strict: bool, launcher: Callable[..., list[Any]], plain: Callable[..., list[Any]], args: Any
    ) -> list[Any]:
        if self.failed and not strict:
            return plain(*args)
        try:
            return launcher(*args)
        except Exception as error:
            if strict or isinstance(error, torch.OutOfMemoryError):
                raise
            cause = f"{type(error).__name__}: {str(error)[-300:]}"
        # If the reference raises too, the fault is the caller's, and the kernels stay in use.
        results, self.failed = plain(*args), True
        warnings.warn(
            f"fastmsf is using its slower PyTorch {self.name}, because a kernel failed ({cause})",
            stacklevel=2,
        )
        return results

    def plain_forward(self, keep: bool, *args: Any) -> list[Tensor]:
        """The `forward` launcher's results, from the reference. What it would keep is left blank."""
        results = self.reference(*args)
        kept = blank_results(self.kernels.forward, keep, *args)[self.results :] if keep else []
        return [*([results] if self.results == 1 else results), *kept]

    def plain_backward(
        self, grad: Tensor, kept: list[Tensor], needs: list[bool], *args: Any
    ) -> list[Tensor | None]:
        return differentiate_reference(self.reference, grad, needs, args)

    def remember(self, ctx: Any, strict: bool, args: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        tensors = [arg for arg in args if arg is None or isinstance(arg, Tensor)]
        ctx.call = self, strict, len(tensors), args[len(tensors) :]
        tensors[len(tensors) - self.buffers :] = [None] * self.buffers
        ctx.save_for_backward(*tensors, *outputs[self.results :])


def _differentiate(ctx: Any, grad: Tensor, backward: Callable[..., Any]) -> tuple[Tensor | None, ...]:
    """Gradients for autograd, whose first two inputs (`strict`, and the op or `keep`) are not arguments."""
    op, strict, count, options = ctx.call
    if torch.is_grad_enabled():
        raise RuntimeError(
            f"the {op.name} kernels have no second derivative; "
            'run the forward pass under fastmsf.use_backend("reference")'
        )
    saved, needs = ctx.saved_tensors, list(ctx.needs_input_grad[2 : count + 2])
    grads = backward(strict, grad, list(saved[count:]), needs, *saved[:count], *options)
    return None, None, *grads, *[None] * (count + len(options) - len(grads))


# Inside any torch.compile, torch 2.11 turns a call of `is_exporting()` into True. The flag behind it is
# right, and the releases that have dropped the flag have mended the call.
_HAS_EXPORT_FLAG = hasattr(torch.compiler, "_is_exporting_flag")


def is_exporting() -> bool:
    compiler: Any = torch.compiler
    exporting = compiler._is_exporting_flag if _HAS_EXPORT_FLAG else compiler.is_exporting()
    return bool(exporting or torch.jit.is_tracing())  # type: ignore[attr-defined]


class _Kernels(torch.autograd.Function):
    """The eager path, which costs a sixth of a custom op's host time."""

    @staticmethod
    def forward(ctx: Any, strict: bool, op: Op[Any, Any], *args: Any) -> tuple[Tensor, ...]:
        outputs = op.forward(strict, True, *args)
        op.remember(ctx, strict, args, outputs)
        ctx.mark_non_differentiable(*outputs[1 : op.results])
        ctx.set_materialize_grads(False)
        return tuple(outputs[: op.results])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> Any:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        return _differentiate(ctx, grad, ctx.call[0].backward)


def _register(op: Op[Any, Any]) -> Callable[..., list[Tensor]]:
    """Define `torch.ops.fastmsf.<name>` and `<name>_backward`, which the compiler treats as opaque."""

    def forward(launcher: Callable[..., Any], keep: bool, *args: Any) -> list[Tensor]:
        return list(launcher(keep, *args))

    def backward(
        launcher: Callable[..., Any], grad: Tensor, kept: list[Tensor], needs: list[bool], *args: Any
    ) -> list[Tensor]:
        # An operator cannot return None, so only the needed gradients cross it.
        grads = launcher(grad, kept, needs, *args)
        return [gradient for gradient, needed in zip(grads, needs, strict=False) if needed]

    forward_op, backward_op = _define(op, op.name, forward), _define(op, f"{op.name}_backward", backward)

    def call_backward(strict: bool, grad: Tensor, kept: Any, needs: Any, *args: Any) -> list[Tensor | None]:
        grads = iter(backward_op(strict, grad, kept, needs, *args))
        return [next(grads, None) if needed else None for needed in needs]

    def setup_context(ctx: Any, inputs: Sequence[Any], output: list[Tensor]) -> None:
        op.remember(ctx, inputs[0], inputs[2:], output)
        ctx.mark_non_differentiable(*output[1:])

    forward_op.register_autograd(
        lambda ctx, grads: _differentiate(ctx, grads[0], call_backward), setup_context=setup_context
    )
    return forward_op  # type: ignore[no-any-return]


def _define(op: Op[Any, Any], name: str, call: Callable[..., list[Tensor]]) -> Any:
    """An operator of `strict`, the arguments that `call` names, and then the reference's.

    `call` takes a launcher first, and is named after it.
    """
    direction = call.__name__

    def fake(strict: bool, *args: Any) -> list[Tensor]:
        return without_launches(call, getattr(op.kernels, direction), *args)

    def run(strict: bool, *args: Any) -> list[Tensor]:
        results = call(partial(getattr(op, direction), strict), *args)
        # A compiled graph relies on the strides that the fake has promised.
        return laid_out_like(results, blank_results(fake, strict, *args)) if op.failed else results

    strict, _ = inspect.signature(run).parameters.values()
    _, *leading, _ = inspect.signature(call).parameters.values()
    parameters = [strict, *leading, *inspect.signature(op.reference).parameters.values()]
    run.__signature__ = inspect.Signature(parameters, return_annotation=list[Tensor])  # type: ignore[attr-defined]
    defined = torch.library.custom_op(f"fastmsf::{name}", run, mutates_args=())
    defined.register_fake(fake)
    return defined
