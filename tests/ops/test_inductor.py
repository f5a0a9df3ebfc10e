"""The ops inside one graph of the default compiler, which trusts their fakes' shapes and strides."""

import torch

import fastmsf
from fastmsf.diagnostics.op_cases import SHAPES, Inputs


def test_every_op_gives_its_eager_result_under_inductor():
    torch.compiler.reset()
    inputs = Inputs(2, torch.device("cuda" if torch.cuda.is_available() else "cpu"), torch.float32)
    calls = [inputs.call(op, shapes.toy) for op, shapes in SHAPES.items()]
    leaves = [leaf for call in calls for leaf in call.leaves]

    def everything():
        return torch.cat([call.run().flatten() for call in calls])

    def results(function):
        out = function()
        return out, torch.autograd.grad(out.sin().sum(), leaves)

    with fastmsf.use_backend("triton"):
        torch.testing.assert_close(results(torch.compile(everything, fullgraph=True)), results(everything))
