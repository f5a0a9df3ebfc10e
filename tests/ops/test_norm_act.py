import pytest
import torch
from torch import nn

import fastmsf
from fastmsf.nn.conv_norm import ConvNorm
from fastmsf.ops import norm_act
from fastmsf.ops.norm_act import Running, op

from .compare import DEVICE, recorded_launches, with_gradients
from .contract import OpContract, both_backends
from .dry_run import compiled_variants


def equation(x, weight=None, bias=None, residual=None, running=None, training=True, eps=1e-5, relu=True):
    mean = x.mean((0, 2, 3)) if training else running.mean.to(x.dtype)
    centred = x - mean[:, None, None]
    variance = centred.square().mean((0, 2, 3)) if training else running.var.to(x.dtype)
    out = centred / (variance + eps).sqrt()[:, None, None]
    out = out if weight is None else out * weight[:, None, None] + bias[:, None, None]
    out = out if residual is None else out + residual
    return out.relu() if relu else out


def tensors(batch, channels, height, width, **options):
    x, residual = torch.randn(2, batch, height, width, channels, **options).permute(0, 1, 4, 2, 3)
    return [2 * x + 1, *torch.randn(2, channels, **options), residual]


def arguments(rng, batch):
    return tensors(batch, rng.choice([2, 5, 8, 11]), rng.randint(2, 5), rng.randint(3, 9))


def running_statistics(channels, momentum=0.1):
    mean, var = torch.rand(2, channels, device=DEVICE) + 0.5
    return Running(mean.clone(), var.clone(), torch.tensor(2, device=DEVICE), momentum)


def compile_step(shape, with_residual, training=True, dtype=torch.bfloat16):
    x, weight, bias, residual = tensors(*shape)
    args = [x.to(dtype), weight, bias, residual.to(dtype) if with_residual else None]
    with_gradients(norm_act, [*args, running_statistics(shape[1]), training])


def model_calls():
    compile_step((2, 32, 16, 50), with_residual=False)
    compile_step((2, 32, 16, 50), with_residual=True)


def every_size():
    for batch in [1, 2, 16, 33, 64]:
        for shape in [(32, 16, 50), (48, 4, 12), (16, 4, 12), (128, 4, 25), (512, 1, 25)]:
            compile_step((batch, *shape), with_residual=False)


def unusual_calls():
    compile_step((1, 1, 1, 1), with_residual=True, training=False, dtype=torch.float64)
    with_gradients(norm_act, [torch.randn(2, 3, 4, 8)])


class TestNormAct(OpContract):
    op = op
    function = staticmethod(norm_act)
    equation = staticmethod(equation)
    arguments = staticmethod(arguments)
    max_launches = 4

    def model_cases(self):
        x, weight, bias, residual = tensors(3, 192, 4, 70, device=DEVICE)
        return [[x.bfloat16(), weight, bias, extra] for extra in (None, residual.bfloat16())]

    def check_machine_code(self, variants):
        assert all(variant.load == 16 for variant in variants)

    @both_backends
    @pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format], ids=str)
    def test_many_parts_blocks_and_tiles(self, backend, layout, monkeypatch):
        monkeypatch.setattr(
            op.kernels, "card", lambda _, real=op.kernels.card: real(_)._replace(multiprocessors=6)
        )
        monkeypatch.setattr(op.kernels, "_prepared", {})
        shape = (3, 40, 23, 25) if layout == torch.channels_last else (3, 2, 65, 67)
        x, weight, bias, residual = tensors(*shape, dtype=torch.float64, device=DEVICE)
        # Samples differ in their means, so that pooling the parts' variances alone would show.
        x = (x + torch.arange(3, device=DEVICE).view(3, 1, 1, 1)).contiguous(memory_format=layout)
        self.check([x, weight, bias, residual], backend)

    @both_backends
    @pytest.mark.parametrize("training", [True, False])
    @pytest.mark.parametrize(
        ("affine", "with_residual", "relu"), [(True, False, True), (False, True, True), (True, True, False)]
    )
    def test_optional_parts(self, backend, training, affine, with_residual, relu):
        x, *parameters, residual = self.draw()
        options = [running_statistics(x.shape[1]), training, 1e-2, relu]
        self.check(
            [x, *(parameters if affine else [None, None]), residual if with_residual else None, *options],
            backend,
        )

    @both_backends
    def test_sizes_of_one(self, backend):
        self.check([*tensors(1, 1, 1, 1, device=DEVICE), running_statistics(1), False], backend)
        self.check(tensors(7, 3, 1, 1, device=DEVICE), backend)


def test_all_model_shapes_and_batch_sizes_share_four_kernels():
    assert len(compiled_variants(__name__, 90, "every_size")) == 4


def test_unusual_calls_compile():
    assert compiled_variants(__name__, 90, "unusual_calls")


def test_a_large_mean_costs_no_accuracy():
    x = tensors(4, 8, 10, 30, device=DEVICE)[0] + 1e4
    x[0, :, 0, 0] = 10_100  # no one value can serve as a shift
    x[:, 0] = 1000.1
    running = running_statistics(8, momentum=1.0)
    with fastmsf.use_backend("triton"):
        out = norm_act(x, running=running, relu=False)
    torch.testing.assert_close(running.var, x.double().var((0, 2, 3)).float(), rtol=1e-4, atol=0)
    # What is left is the mean's own rounding: half of 2**-10, over a deviation of 3.5.
    torch.testing.assert_close(out, equation(x.double(), relu=False).float(), rtol=1e-4, atol=2e-4)
    assert not out[:, 0].any()


@both_backends
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("momentum", [0.3, None])
def test_running_statistics_follow_pytorch(backend, compiled, momentum):
    torch.compiler.reset()
    function = torch.compile(norm_act, fullgraph=True, backend="aot_eager") if compiled else norm_act
    ours, theirs = (nn.BatchNorm2d(5, momentum=momentum, device=DEVICE) for _ in range(2))
    running = Running(ours.running_mean, ours.running_var, ours.num_batches_tracked, momentum)
    batches = [tensors(batch, 5, 2, 3, device=DEVICE)[0] * batch for batch in (2, 3, 4)]
    with fastmsf.use_backend(backend):
        # One backward pass after several forward passes, each of which changes the statistics.
        sum(function(x, ours.weight, ours.bias, running=running).sum() for x in batches).backward()
    sum(theirs(x).relu().sum() for x in batches).backward()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(ours.weight.grad, theirs.weight.grad)


@both_backends
def test_an_empty_batch_leaves_the_averages_alone(backend):
    running = running_statistics(3)
    before = running.mean.clone(), running.var.clone()
    with fastmsf.use_backend(backend):
        norm_act(torch.empty(0, 3, 2, 2, device=DEVICE), running=running)
    torch.testing.assert_close(running[:2], before, rtol=0, atol=0)


@pytest.mark.parametrize(("training", "expected"), [(True, 4), (False, 2)])
def test_statistics_cost_no_launch_and_frozen_norms_one_each_way(training, expected):
    x, weight, bias, _ = tensors(2, 8, 3, 3, device=DEVICE)
    running, grad = running_statistics(8, momentum=None), torch.ones_like(x)
    with fastmsf.use_backend("triton"), recorded_launches(execute=False) as launches:
        torch.autograd.grad(norm_act(x.requires_grad_(), weight, bias, None, running, training), x, grad)
    assert (len(launches.kernels), launches.aten) == (expected, [])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": torch.zeros(2, 3, 4)}, ValueError, "x must have shape"),
        ({"x": torch.zeros(1, 3, 1, 1)}, ValueError, "more than 1 value"),
        ({"x": torch.zeros(2, 3, 4, 4, dtype=torch.uint8)}, TypeError, "uint8"),
        ({"weight": torch.zeros(4)}, ValueError, r"weight must have shape \(3\)"),
        ({"bias": torch.zeros(3, device="meta")}, ValueError, "device meta"),
        ({"residual": torch.zeros(1, 3, 4, 4)}, ValueError, "residual must have shape"),
        ({"running": Running(torch.zeros(3), torch.ones(2), torch.tensor(0))}, ValueError, "variance"),
        ({"running": Running(torch.zeros(3), torch.ones(3), torch.tensor(0.0))}, ValueError, "int64"),
        ({"training": False}, ValueError, "running statistics"),
        ({"eps": 0.0}, ValueError, "eps"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        norm_act(**{"x": torch.zeros(2, 3, 4, 4)} | change)


@pytest.mark.parametrize(
    ("batch", "side_stream", "fused"), [(8, False, False), (8, True, True), (256, False, True)]
)
def test_auto_leaves_small_maps_to_pytorch_outside_a_graph(monkeypatch, batch, side_stream, fused):
    monkeypatch.setattr(op, "takes_kernels", lambda *_: True)
    monkeypatch.setattr(op.kernels, "may_be_captured", lambda _: side_stream)
    with recorded_launches(execute=False) as launches:
        ConvNorm(1, 32, 1).to("meta")(torch.empty(batch, 1, 16, 50, device="meta"))
    assert bool(launches.kernels) == fused


@pytest.mark.emulated
def test_a_prepared_launch_serves_only_tensors_like_its_first():
    """They differ in values, alignment, type or strides. Recording would bypass the preparation."""
    stored = torch.randn(4, 2 * 3 * 5 * 8 + 4, device=DEVICE)
    starts = [stored[0, :-4], stored[1, :-4], stored[2, 1:-3], stored[3, :-4].half()]
    maps = [start.view(2, 3, 5, 8).permute(0, 3, 1, 2) for start in starts]
    for x in [*maps, maps[0].contiguous()]:
        with fastmsf.use_backend("triton"):
            actual, grad = with_gradients(norm_act, [x])
        wanted = [each.to(x.dtype) for each in with_gradients(equation, [x.double()], grad)[0]]
        torch.testing.assert_close(actual, wanted)
