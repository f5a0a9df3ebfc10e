"""What dispatch does for every op. `OpContract` has the checks that need an op's own arguments."""

import ast
import copy
from pathlib import Path

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import fastmsf
from fastmsf.nn.conv_norm import ConvNorm
from fastmsf.ops import probe
from fastmsf.ops.norm_act import op

from .compare import DEVICE, failing_kernels, recorded_launches


@pytest.fixture(autouse=True)
def fused_at_any_size(monkeypatch):
    monkeypatch.setattr(op.kernels, "_BYTES_WORTH_THE_HOST_TIME", 0)


def network():
    return torch.nn.Sequential(ConvNorm(2, 3, 1), ConvNorm(3, 2, 1)).to(DEVICE)


def step(model, x, call=lambda model, x: model(x)):
    out = call(model, x)
    return out, torch.autograd.grad(out.sin().sum(), list(model.parameters())), model.state_dict()


CALLS = {
    "eager": lambda model, x: model(x),
    "checkpointed": lambda model, x: checkpoint(model, x, use_reentrant=False),
    "compiled": lambda model, x: torch.compile(model, fullgraph=True, backend="aot_eager")(x),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("direction", "after"), [("forward", 1), ("forward", 3), ("backward", 3)])
def test_a_failure_within_a_step_changes_no_result_or_statistic(direction, after, training, call):
    torch.compiler.reset()
    ours, x = network().train(training), torch.randn(2, 2, 3, 4, device=DEVICE)
    with fastmsf.use_backend("reference"):
        wanted = step(copy.deepcopy(ours), x, CALLS["eager" if call == "compiled" else call])
    after = after if training else 1
    with failing_kernels(op, direction, after=after), pytest.warns(match="norm_act.*no room"):
        torch.testing.assert_close(step(ours, x, CALLS[call]), wanted, rtol=1e-4, atol=1e-4)


def test_the_triton_back_end_never_falls_back_even_after_its_block():
    with failing_kernels(op, "backward"):
        with fastmsf.use_backend("triton"):
            out = network()(torch.randn(2, 2, 3, 4, device=DEVICE))
        with pytest.raises(RuntimeError, match="no room"):
            out.sum().backward()


def test_running_out_of_memory_is_raised_and_the_kernels_stay_in_use():
    with failing_kernels(op, "forward", torch.OutOfMemoryError()):
        with pytest.raises(torch.OutOfMemoryError):
            network()(torch.randn(2, 2, 3, 4, device=DEVICE))
        assert not op.failed


def test_auto_declines_kernels_that_cannot_be_imported(monkeypatch):
    monkeypatch.setattr(probe, "triton_obstacle", lambda _: None)
    with pytest.warns(match="the absent kernels cannot be loaded"):
        assert not probe.triton_runs(0, "absent")
    assert probe.triton_runs(0, "cbam")


def test_a_norm_is_called_as_a_module_if_pytorch_renames_its_hooks(monkeypatch):
    unit = ConvNorm(2, 3, 1).to(DEVICE)
    del unit.norm._forward_hooks
    monkeypatch.setattr(torch.nn.BatchNorm2d, "__call__", torch.nn.BatchNorm2d.forward)
    with fastmsf.use_backend("triton"), recorded_launches() as launches:
        unit(torch.randn(2, 2, 3, 4, device=DEVICE))
    assert launches.aten and not launches.kernels


def test_importing_the_ops_touches_no_private_name_of_torch():
    def on_import(node):
        yield node
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            for child in ast.iter_child_nodes(node):
                yield from on_import(child)

    private = [
        f"{path.name}: {ast.unparse(node)}"
        for path in Path(fastmsf.ops.__file__).parent.glob("*.py")
        for node in on_import(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("__")
    ]
    assert private == []
