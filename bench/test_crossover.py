"""Where one way to run an op overtakes the other. These place the thresholds between them."""

from importlib import import_module
from unittest import mock

import pytest

from fastmsf import ops

from .harness import ON_GPU, REHEARSAL, sized
from .passes import assert_agree, first_in_a_rehearsal, inputs, passes
from .test_relation import arguments

pytestmark = pytest.mark.long


@pytest.mark.parametrize("width", first_in_a_rehearsal([8, 16, 64]))
@pytest.mark.parametrize("cells", first_in_a_rehearsal([64, 128, 256, 512, 1024, 2048][: sized(6, 3, 1)]))
def test_self_relation_forms(side_by_side, cells, width):
    args = arguments(sized(128, 4, 1), cells, width)
    chooser = import_module(f"fastmsf.{'kernels' if ON_GPU else 'ops'}.self_relation")

    def forced(sorts):
        contender = passes(lambda: ops.self_relation(*args), args, True, "auto", counted=False)
        contender.run = mock.patch.object(chooser, "prefers_sorting", lambda *_: sorts)(contender.run)
        return contender

    side_by_side(
        f"n={cells}, d={width}", {"sorted": forced(True), "tiled": forced(False)}, check=assert_agree
    )


@pytest.mark.skipif(not (ON_GPU or REHEARSAL), reason="it weighs a GPU's time against the host's")
@pytest.mark.parametrize("batch", first_in_a_rehearsal([2, 64, 256, 512, 1024]))
def test_batch_norm_outside_a_graph(side_by_side, batch):
    call = inputs(batch).norm_act(*sized((128, 4, 25), None, (8, 1, 2)))
    contenders = {
        name: passes(call.run, call.leaves, True, backend, counted=False)
        for name, backend in (("fused", "triton"), ("nn.BatchNorm2d", "reference"))
    }
    side_by_side(f"norm_act, a map of {call.leaves[0].nbytes / 2**20:.1f} MB", contenders, check=assert_agree)
