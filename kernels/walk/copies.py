"""The launches around a walk: casts of its parameters and their gradients, and cuBLAS's products."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common import Ints, Pointer, cdiv, launch

_COPIED_A_PROGRAM = 2048


@triton.jit
def copy_many(
    _device: Pointer, targets: tl.tuple, sources: tl.tuple, sizes: Ints, BLOCK: tl.constexpr
) -> None:
    block = tl.program_id(0).to(tl.int64)
    for index in tl.static_range(len(targets)):
        blocks = (sizes[index] + BLOCK - 1) // BLOCK
        if (block >= 0) & (block < blocks):
            at = block * BLOCK + tl.arange(0, BLOCK)
            tl.store(
                targets[index] + at,
                tl.load(sources[index] + at, at < sizes[index]).to(tl.float32),
                at < sizes[index],
            )
        block -= blocks


def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Cast each source into its contiguous target, all in one launch."""
    sizes = tuple(target.numel() for target in targets)
    launch(
        copy_many, sum(cdiv(size, _COPIED_A_PROGRAM) for size in sizes), targets[0],
        tuple(targets), tuple(source.contiguous() for source in sources), sizes, BLOCK=_COPIED_A_PROGRAM,
    )  # fmt: skip


def shaped_like(models: Sequence[Tensor], sources: Sequence[Tensor | tuple[Tensor, ...]]) -> list[Tensor]:
    """Fresh copies of `sources`, with the shapes and dtypes of `models`. A tuple has a part a direction."""
    copies = [model.new_empty(model.shape) for model in models]
    pairs: list[tuple[Tensor, Tensor]] = []
    for copy, source in zip(copies, sources, strict=True):
        pairs += zip(copy, source, strict=True) if isinstance(source, tuple) else [(copy, source)]
    copy_all([target for target, _ in pairs], [source for _, source in pairs])
    return copies


def multiply(first: Tensor, second: Tensor, bias: Tensor | None = None) -> Tensor:
    """A matrix product, or a batch of them, in the operands' dtype: autocast leaves `out=` calls alone."""
    out = first.new_empty((*first.shape[:-1], second.shape[-1]))
    if first.dim() == 2:
        return torch.mm(first, second, out=out) if bias is None else torch.addmm(bias, first, second, out=out)
    return torch.bmm(first, second, out=out) if bias is None else torch.baddbmm(bias, first, second, out=out)
