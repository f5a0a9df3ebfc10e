"""Each op beside plain PyTorch, eager and under `torch.compile`. On a CPU, ours is the reference."""

import pytest
import torch

from fastmsf.diagnostics.op_cases import SHAPES

from .harness import LONG, ON_GPU, REHEARSAL, WITH_COMPILE, Contender, compiled, sized
from .passes import assert_agree, both_passes, inputs, passes
from .plain import plain_call

# Their baselines are single library calls.
UNCOMPILED = ("bilstm", "ctc_loss")
BATCH = sized(256, 16, 2)
CASES = [
    pytest.param(
        op, shape, BATCH, torch.channels_last, marks=[pytest.mark.long] * (shape in shapes.model[1:-1])
    )
    for op, shapes in SHAPES.items()
    for shape in ([shapes.toy] if REHEARSAL else shapes.model)
    if op != "self_relation"  # test_relation.py has its baselines
]
if not REHEARSAL:  # shapes that nothing was tuned to
    CASES += [
        pytest.param(*case, marks=pytest.mark.long)
        for case in [
            ("offset_sample", (3, 64, 256), BATCH, torch.channels_last),
            ("cbam", (256, 56, 56), sized(32, 2, 2), torch.contiguous_format),
            ("cbam", (2048, 7, 7), sized(32, 2, 2), torch.channels_last),
        ]
    ]


@pytest.mark.parametrize(("op", "shape", "batch", "layout"), CASES, ids=str)
@both_passes
def test_op(side_by_side, op, shape, batch, layout, backward):
    ours = inputs(batch, layout=layout).call(op, shape)
    if backward and not ours.leaves:
        pytest.skip("it has no gradient")
    plain, capturable = plain_call(op, ours), op != "ctc_loss"
    contenders = {
        "fastmsf": passes(ours.run, ours.leaves, backward, "auto"),
        "eager": passes(plain.run, plain.leaves, backward, capturable=capturable),
    }
    if ON_GPU or REHEARSAL:
        contenders["the reference"] = passes(ours.run, ours.leaves, backward, capturable=capturable)
    # An unrolled decoder takes minutes to compile.
    if WITH_COMPILE and op not in UNCOMPILED and (LONG or op in ("cbam", "offset_sample")):
        contenders["torch.compile"] = passes(compiled(plain.run), plain.leaves, backward, counted=False)

    def agree(*results):  # in the output and the input's gradient, since the weights are held differently
        assert_agree(*(each[:2] for each in results))

    size = "×".join(map(str, (batch, *shape))) + " contiguous" * (layout == torch.contiguous_format)
    side_by_side(f"{op} {size}, {'with backward' if backward else 'forward'}", contenders, check=agree)


@pytest.mark.skipif(not (ON_GPU or REHEARSAL), reason="it measures a GPU's memory")
def test_cbam_far_beyond_l2(side_by_side):
    """The copy moves the fewest bytes that both passes could, so its ratio is our share of its bandwidth."""
    call = inputs(sized(16_384, 2, 2)).cbam(32, 16, 50)
    source = call.leaves[0].new_zeros(5 * call.leaves[0].numel() // 2)
    target = torch.empty_like(source)
    contenders = {
        "fastmsf": passes(call.run, call.leaves, True, "auto"),
        "copy of as many bytes": Contender(lambda: target.copy_(source), capturable=True),
    }
    assert_agree(contenders["fastmsf"].run(), passes(call.run, call.leaves, True, counted=False).run())
    side_by_side(f"cbam {'×'.join(map(str, call.leaves[0].shape))}, with backward", contenders)
