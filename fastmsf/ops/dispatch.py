"""The one place where an op's reference and its kernels meet autograd and `torch.compile`.

The op `name` has a reference here in `ops/` and a module or package `kernels/<name>` with two launchers:

    forward(keep, *args) -> [*results, *kept]            `kept` only if `keep`
    backward(grad, kept, needs, *args) -> [a gradient or None for each leading argument]

`args` are the reference's, tensors first. Only the first result has a gradient. Launchers return
fresh tensors and read no tensor's values on the host, so that they also serve as their own fakes.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor

from .backend import current_backend

Args = ParamSpec("Args")
Result = TypeVar("Result")


class Op(Generic[Args, Result]):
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
        self.reference = reference
        self.results = results
        self.buffers = buffers
        self.unsupported = unsupported
        self.custom_op = _register(self)

    @cached_property
    def kernels(self) -> ModuleType:
        try:
            return import_module(f"fastmsf.kernels.{self.name}")
        except ImportError as error:
            raise ImportError(f"the triton back end needs the triton package: {error}") from error

    def takes_kernels(self, *args: Any) -> bool:
        """Whether a call with these arguments runs on Triton."""
        backend = current_backend()
        if backend == "reference" or (backend == "auto" and not args[0].is_cuda) or is_exporting():
            return False
        obstacle = None if self.unsupported is None else self.unsupported(*args)
        if backend == "triton":
            if obstacle is not None:
                raise ValueError(f"the triton back end cannot run {self.name}: {obstacle}")
            return True
        from .probe import triton_runs

        return obstacle is None and bool(triton_runs(args[0].device.index))

    def __call__(self, *args: Args.args, **kwargs: Args.kwargs) -> Result:
        if not self.takes_kernels(*args):
            return self.reference(*args, **kwargs)
        keep = torch.is_grad_enabled() and any(isinstance(arg, Tensor) and arg.requires_grad for arg in args)
        if torch.compiler.is_compiling():
            outputs = self.custom_op(keep, *args)
        elif keep:
            outputs = _Kernels.apply(self, *args)
        else:
            outputs = self.kernels.forward(False, *args)
        result: Any = outputs[0] if self.results == 1 else tuple(outputs[: self.results])
        return result  # type: ignore[no-any-return]

    def remember(self, ctx: Any, args: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        tensors = [arg for arg in args if arg is None or isinstance(arg, Tensor)]
        ctx.tensor_count, ctx.options = len(tensors), args[len(tensors) :]
        tensors[len(tensors) - self.buffers :] = [None] * self.buffers
        ctx.save_for_backward(*tensors, *outputs[self.results :])

    def differentiate(
        self, ctx: Any, grad: Tensor, backward: Callable[..., Any]
    ) -> tuple[Tensor | None, ...]:
        """Gradients for autograd, whose first input (the op, or `keep`) is not an argument."""
        if torch.is_grad_enabled():
            raise RuntimeError(
                f"the {self.name} kernels have no second derivative; "
                'run the forward pass under fastmsf.use_backend("reference")'
            )
        saved, count = ctx.saved_tensors, ctx.tensor_count
        needs = list(ctx.needs_input_grad[1 : count + 1])
        grads = backward(grad, list(saved[count:]), needs, *saved[:count], *ctx.options)
        return None, *grads, *[None] * (count + len(ctx.options) - len(grads))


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
    def forward(ctx: Any, op: Op[Any, Any], *args: Any) -> tuple[Tensor, ...]:
        outputs = op.kernels.forward(True, *args)
        ctx.op = op
        op.remember(ctx, args, outputs)
        ctx.mark_non_differentiable(*outputs[1 : op.results])
        ctx.set_materialize_grads(False)
        return tuple(outputs[: op.results])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> Any:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        return ctx.op.differentiate(ctx, grad, ctx.op.kernels.backward)


def _register(op: Op[Any, Any]) -> Callable[..., list[Tensor]]:
    """Define `torch.ops.fastmsf.<name>` and `<name>_backward`, which the compiler treats as opaque."""
    arguments = torch.library.infer_schema(op.reference, mutates_args=())[1:].rpartition(") ->")[0]

    def forward(*args: Any) -> list[Tensor]:
        return list(op.kernels.forward(*args))

    def backward(grad: Tensor, kept: list[Tensor], needs: list[bool], *args: Any) -> list[Tensor]:
        # An operator cannot return None, so only the needed gradients cross it.
        grads = op.kernels.backward(grad, kept, needs, *args)
        return [gradient for gradient, needed in zip(grads, needs, strict=False) if needed]

    forward_op = _define(op.name, f"bool keep, {arguments}", forward)
    backward_op = _define(
        f"{op.name}_backward", f"Tensor grad, Tensor[] kept, bool[] needs, {arguments}", backward
    )

    def call_backward(grad: Tensor, kept: list[Tensor], needs: list[bool], *args: Any) -> list[Tensor | None]:
        grads = iter(backward_op(grad, kept, needs, *args))
        return [next(grads, None) if needed else None for needed in needs]

    def setup_context(ctx: Any, inputs: Sequence[Any], output: list[Tensor]) -> None:
        op.remember(ctx, inputs[1:], output)
        ctx.mark_non_differentiable(*output[1:])

    forward_op.register_autograd(
        lambda ctx, grads: op.differentiate(ctx, grads[0], call_backward), setup_context=setup_context
    )
    return forward_op  # type: ignore[no-any-return]


def _define(name: str, arguments: str, launcher: Callable[..., list[Tensor]]) -> Any:
    def fake(*args: Any) -> list[Tensor]:
        from ..kernels.common import shapes_only

        with shapes_only():
            return launcher(*args)

    schema = f"({arguments}) -> Tensor[]"
    defined = torch.library.custom_op(f"fastmsf::{name}", launcher, mutates_args=(), schema=schema)
    defined.register_fake(fake)
    return defined
