"""Each op beside its reference, eager and under `torch.compile`. On a CPU, ours is the reference."""

import pytest
import torch

from fastmsf.diagnostics.op_cases import SHAPES

from .harness import ON_GPU, REHEARSAL, WITH_COMPILE, Contender, compiled, sized
from .passes import assert_agree, both_passes, inputs, passes

# Their baselines are library calls: cuDNN's LSTM, and a CTC that reads its lengths on the host.
UNCOMPILED = ("bilstm", "ctc_loss")
BATCH = sized(256, 16, 2)
CASES = [
    (op, shape, BATCH, torch.channels_last)
    for op, shapes in SHAPES.items()
    for shape in ([shapes.toy] if REHEARSAL else shapes.model)
    if op != "self_relation"  # test_relation.py has its baselines
]
if not REHEARSAL:  # shapes that nothing was tuned to
    CASES += [
        ("offset_sample", (3, 64, 256), BATCH, torch.channels_last),
        ("cbam", (256, 56, 56), sized(32, 2, 2), torch.contiguous_format),
        ("cbam", (2048, 7, 7), sized(32, 2, 2), torch.channels_last),
    ]


@both_passes
@pytest.mark.parametrize(("op", "shape", "batch", "layout"), CASES, ids=str)
def test_op(side_by_side, op, shape, batch, layout, backward):
    run, leaves = inputs(batch, layout=layout).call(op, shape)
    if backward and not leaves:
        pytest.skip("it has no gradient")
    contenders = {
        "fastmsf": passes(run, leaves, backward, "auto"),
        "eager": passes(run, leaves, backward, capturable=op != "ctc_loss"),
    }
    if WITH_COMPILE and op not in UNCOMPILED:
        contenders["torch.compile"] = passes(compiled(run), leaves, backward, counted=False)
    size = "×".join(map(str, (batch, *shape))) + " contiguous" * (layout == torch.contiguous_format)
    side_by_side(f"{op} {size}, {'with backward' if backward else 'forward'}", contenders, check=assert_agree)


@pytest.mark.skipif(not (ON_GPU or REHEARSAL), reason="it measures a GPU's memory")
def test_cbam_far_beyond_l2(side_by_side):
    """The copy moves the fewest bytes that both passes could, so its ratio is our share of its bandwidth."""
    run, leaves = inputs(sized(16_384, 2, 2)).cbam(32, 16, 50)
    source = leaves[0].new_zeros(5 * leaves[0].numel() // 2)
    target = torch.empty_like(source)
    contenders = {
        "fastmsf": passes(run, leaves, True, "auto"),
        "copy of as many bytes": Contender(lambda: target.copy_(source), capturable=True),
    }
    assert_agree(contenders["fastmsf"].run(), passes(run, leaves, True, counted=False).run())
    side_by_side(f"cbam {'×'.join(map(str, leaves[0].shape))}, with backward", contenders)
