"""Graph attention over all pairs of cells, without the pairs. docs/self-relation.md derives it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .checks import accumulation_dtype, check_floats, check_shape, without_autocast
from .dispatch import Op, is_exporting

# The kernels count twice the cells in 32 bits, and hold whole vectors in registers.
MAX_KERNEL_CELLS, MAX_KERNEL_WIDTH = 2**29, 1024
# PyTorch's CPU softmax is slow along a last axis that is shorter than a vector register.
_VECTOR_LENGTH = 16
_PAIRS_WORTH_THE_CALLS = 130_000


def self_relation(
    query_score: Tensor, key_score: Tensor, values: Tensor, negative_slope: float = 0.2
) -> Tensor:
    """Attention whose score is a query's share plus a key's, exactly, in n log n time and linear memory.

        out_i = Σ_j softmax_j(LeakyReLU(a_i + b_j)) v_j

    Args:
        query_score: a, (batch, heads, cells).
        key_score: b, (batch, heads, cells).
        values: v, (batch, heads, cells, width).
        negative_slope: LeakyReLU's, from 0 to 1.

    Returns:
        (batch, heads, cells, width), in the dtype of `values`.
    """
    check_floats("self_relation", query_score=query_score, key_score=key_score, values=values)
    check_shape("self_relation", "values", values, "batch", "heads", "cells", "width")
    check_shape("self_relation", "query_score", query_score, *values.shape[:3])
    check_shape("self_relation", "key_score", key_score, *values.shape[:3])
    check_slope("self_relation", negative_slope)
    return op(query_score, key_score, values, float(negative_slope))


def check_slope(owner: str, negative_slope: float) -> None:
    if not isinstance(negative_slope, int | float) or not 0 <= negative_slope <= 1:
        raise ValueError(f"{owner}: negative_slope must be a number from 0 to 1, but got {negative_slope!r}")


def prefers_sorting(maps: int, cells: int, width: int) -> bool:
    """Whether the reference sorts. The line is where the two forms cost the same on a CPU."""
    # A graph fuses the pairs and pays nothing for each call; and its batch size may be symbolic.
    if torch.compiler.is_compiling() or is_exporting():
        return cells >= 80 + 2 * width
    return maps * cells * (cells - 44 - 2 * width) >= _PAIRS_WORTH_THE_CALLS


def reference(query_score: Tensor, key_score: Tensor, values: Tensor, negative_slope: float) -> Tensor:
    dtype = accumulation_dtype(query_score, key_score, values)
    form = _by_sorting if prefers_sorting(values.shape[0] * values.shape[1], *values.shape[2:]) else _by_pairs
    # The pairs take their layout from the scores, and are several times slower in any other.
    queries, keys = query_score.contiguous().to(dtype), key_score.contiguous().to(dtype)
    with without_autocast(values):
        out = form(queries, keys, values.to(dtype), negative_slope)
    return out.to(values.dtype)


def _by_pairs(queries: Tensor, keys: Tensor, values: Tensor, slope: float) -> Tensor:
    if keys.shape[2] < _VECTOR_LENGTH:
        return F.leaky_relu_(keys.unsqueeze(3) + queries.unsqueeze(2), slope).softmax(2).mT @ values
    return F.leaky_relu_(queries.unsqueeze(3) + keys.unsqueeze(2), slope).softmax(3) @ values


def _by_sorting(queries: Tensor, keys: Tensor, values: Tensor, slope: float) -> Tensor:
    keys, order = keys.sort(dim=2, descending=True)
    top = keys.detach()[..., :1]
    positives = _count_below(-keys.detach(), queries.detach())
    # Cells go last, where running sums are fastest. The row of ones sums to the softmax's denominator.
    terms = F.pad(values.mT, (0, 0, 0, 1), value=1.0)
    keys, tilt = keys - top, (1 - slope) * (queries + top)
    above = _sum_of_first(positives, terms, order, keys.exp(), tilt.sigmoid())
    below = _sum_of_first(
        keys.shape[2] - positives, terms, order.flip(2), (slope * keys).exp().flip(2), (-tilt).sigmoid()
    )
    numerator, denominator = (above + below).split([values.shape[3], 1], 2)
    return torch.div(numerator, denominator).mT


def _sum_of_first(counts: Tensor, terms: Tensor, order: Tensor, weights: Tensor, scales: Tensor) -> Tensor:
    """For each query, its scale times the weighted sum of the first `counts` terms in `order`."""
    running = (terms.gather(3, order[:, :, None].expand_as(terms)) * weights[:, :, None]).cumsum(3)
    last = (counts - 1).clamp(min=0)
    return running.gather(3, last[:, :, None].expand_as(terms)) * (scales * (counts > 0))[:, :, None]


def _count_below(ascending: Tensor, limits: Tensor) -> Tensor:
    """How many of `ascending` are less than each limit."""
    if not is_exporting():
        return torch.searchsorted(ascending.contiguous(), limits.contiguous())
    # ONNX has no searchsorted, so the binary search is spelt out.
    length = int(ascending.shape[2])
    counts = torch.zeros_like(limits, dtype=torch.long)
    for bit in reversed(range(length.bit_length())):
        more = (counts + 2**bit).clamp(max=length)
        counts = torch.where(ascending.gather(2, more - 1) < limits, more, counts)
    return counts


def _unsupported(query_score: Tensor, key_score: Tensor, values: Tensor, negative_slope: float) -> str | None:
    if values.shape[2] > MAX_KERNEL_CELLS or values.shape[3] > MAX_KERNEL_WIDTH:
        return f"a head has over {MAX_KERNEL_CELLS} cells or is over {MAX_KERNEL_WIDTH} wide"
    return None


op = Op("self_relation", reference, unsupported=_unsupported)
