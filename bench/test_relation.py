"""`self_relation` beside the dense formula, `torch.compile` of it, and FlexAttention."""

import os

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import flex_attention

from fastmsf import ops
from fastmsf.diagnostics.op_cases import SHAPES

from . import plain
from .harness import LONG, ON_GPU, REHEARSAL, WITH_COMPILE, compiled, sized
from .passes import assert_agree, both_passes, inputs, passes

HEADS, SLOPE = 8, 0.2
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
# MSRN's four, and ten times its longest.
CASES = [(120, 32)] if REHEARSAL else [*(shape[1:] for shape in SHAPES["self_relation"].model), (19200, 8)]


def dense(query_score, key_score, values):
    scores = 4 * query_score.numel() * key_score.shape[2]
    # Linux would kill the process sooner than refuse it the four copies that the backward pass holds.
    if not ON_GPU and 4 * scores > MEMORY:
        raise MemoryError
    return plain.self_relation(query_score, key_score, values)


def flex(query_score, key_score, values):
    """The scores ride in Q and K, as [a, 1] · [1, b]: captured tensors' gradients would need atomics."""
    ones, width = torch.ones_like(query_score), values.shape[3]
    queries = F.pad(torch.stack([query_score, ones], 3), (0, 14))
    keys = F.pad(torch.stack([ones, key_score], 3), (0, 14))
    padded = F.pad(values, (0, max(16 - width, 0)))
    out = flex_attention(
        queries, keys, padded, lambda score, *_: torch.where(score > 0, score, SLOPE * score), scale=1.0
    )
    return out[..., :width]


def arguments(batch, cells, width):
    return inputs(batch).self_relation(HEADS, cells, width).leaves


@both_passes
@pytest.mark.parametrize(("cells", "width"), CASES)
def test_self_relation(side_by_side, cells, width, backward):
    batch = sized(128, 1, 1) if cells <= 1920 else sized(4, 1, 1)
    args = arguments(batch, cells, width)
    contenders = {
        "fastmsf": passes(lambda: ops.self_relation(*args), args, backward, "auto"),
        "dense, eager": passes(lambda: dense(*args), args, backward),
    }
    if WITH_COMPILE and (ON_GPU or cells <= 1920) and (LONG or cells == 1920 or width == 32):
        fused = compiled(dense)
        contenders["dense, torch.compile"] = passes(lambda: fused(*args), args, backward, counted=False)
    if ON_GPU or (REHEARSAL and not backward):  # it has no backward pass on a CPU
        flexed, given = compiled(flex), args if backward else [arg.detach() for arg in args]
        contenders["FlexAttention"] = passes(lambda: flexed(*given), args, backward, counted=False)
    case = f"batch {batch}, n={cells}, d={width}, {'with backward' if backward else 'forward'}"
    side_by_side(case, contenders, check=assert_agree)
