import pytest
import torch
import torch.nn.functional as F

import fastmsf
from fastmsf.ops import cbam
from fastmsf.ops.cbam import op

from .compare import DEVICE, recorded_launches, with_gradients
from .contract import OpContract, both_backends
from .dry_run import compiled_variants

# (channels, height, width, hidden) that one program takes whole, or that are divided by pixel or by channel.
WHOLE, BY_PIXEL, BY_CHANNEL = (3, 9, 31, 2), (21, 5, 9, 3), (70, 2, 3, 9)
every_division = pytest.mark.parametrize("shape", [WHOLE, BY_PIXEL, BY_CHANNEL], ids=str)


@pytest.fixture
def small_parts(monkeypatch):
    """Divides maps that are small enough to interpret."""
    monkeypatch.setattr(op.kernels, "_LARGEST_WHOLE", 1000)
    monkeypatch.setattr(op.kernels, "_VALUES_A_PART", 100)
    monkeypatch.setattr(op.kernels, "_layout", op.kernels._layout.__wrapped__)


def equation(x, reduce_weight, expand_weight, spatial_weight, residual=True):
    def mlp(pooled):
        return (pooled @ reduce_weight.T).relu() @ expand_weight.T

    x = x * (mlp(x.mean((2, 3))) + mlp(x.amax((2, 3)))).sigmoid()[:, :, None, None] + residual * x
    summary = torch.stack([x.mean(1), x.amax(1)], 1)
    return x * F.conv2d(summary, spatial_weight, padding=3).sigmoid() + residual * x


def tensors(batch, channels, height, width, hidden, **options):
    return [
        torch.randn(batch, height, width, channels, **options).permute(0, 3, 1, 2),
        torch.randn(hidden, channels, **options) / channels**0.5,
        torch.randn(channels, hidden, **options) / hidden**0.5 / 2,
        torch.randn(1, 2, 7, 7, **options) / 10,
    ]


def arguments(rng, batch):
    shape = rng.randint(2, 20), rng.randint(1, 5), rng.randint(2, 9), rng.randint(2, 5)
    return [*tensors(batch, *shape), rng.random() < 0.5]


def compile_step(channels, height, width, dtype=torch.bfloat16, layout=torch.channels_last):
    x, *weights = tensors(2, channels, height, width, max(channels // 16, 1))
    with_gradients(cbam, [x.to(dtype, memory_format=layout, copy=True), *weights])


def model_calls():
    compile_step(32, 16, 50)
    compile_step(512, 1, 25)


def every_width():
    for width in (100, 144, 200, 280, 400, 560, 800, 1600, 3200):
        compile_step(64, 8, width // 4)


def other_calls():
    compile_step(256, 56, 56)
    compile_step(2048, 7, 7, layout=torch.contiguous_format)
    compile_step(1, 1, 1, torch.float64)


class TestCBAM(OpContract):
    op = op
    function = staticmethod(cbam)
    equation = staticmethod(equation)
    arguments = staticmethod(arguments)
    max_launches = 3

    def model_cases(self):
        """A word's first map, and maps of lines that are divided by pixel and by channel."""
        shapes = (32, 16, 50, 2), (192, 2, 280, 12), (512, 1, 140, 32)
        cases = [tensors(2, *shape, device=DEVICE) for shape in shapes]
        return [[x.bfloat16(), *weights] for x, *weights in cases]

    def check_machine_code(self, variants):
        assert all(variant.load == 16 for variant in variants if "weight" not in variant.name)

    @both_backends
    @pytest.mark.parametrize("shape", [(1, 1, 1, 1), (3, 6, 1, 1), (520, 1, 9, 33)], ids=str)
    def test_sizes_of_one_and_many_tiles(self, backend, shape):
        self.check(tensors(1, *shape, dtype=torch.float64, device=DEVICE), backend)

    @both_backends
    @every_division
    def test_tied_maxima_share_the_gradient(self, backend, shape, small_parts):
        x, reduce_weight, expand_weight, spatial_weight = tensors(
            2, *shape, dtype=torch.float64, device=DEVICE
        )
        # Few values, and few distinct gates, tie along both axes. Negative maxima show up any padding.
        x = x.round().clamp(-1, 1) - torch.tensor([0, 2], device=DEVICE).view(2, 1, 1, 1)
        x[0, :, 0, 0] = x[0, 0] = 0
        expand_weight[2:] = 0
        self.check([x, reduce_weight, expand_weight, spatial_weight], backend)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((32, 16, 50, 2), 3), ((512, 1, 25, 32), 3), ((256, 56, 56, 16), 7), ((2048, 7, 7, 128), 7)],
)
def test_launches_stay_within_seven(shape, expected):
    args = tensors(1, *shape, device=DEVICE)
    grad = torch.ones_like(args[0])
    with fastmsf.use_backend("triton"), recorded_launches(execute=False) as launches:
        with_gradients(cbam, args, grad)
    assert (len(launches.kernels), launches.aten) == (expected, [])


def test_divided_maps_and_sizes_of_one_compile_without_spills():
    variants = compiled_variants(__name__, 90, "other_calls")
    assert [variant.stack for variant in variants] == [0] * (7 + 7 + 3)


def test_words_and_lines_of_every_width_share_one_whole_and_one_divided_plan():
    assert len(compiled_variants(__name__, 90, "every_width")) == 3 + 7


def test_the_reference_has_higher_derivatives_and_gradients_for_each_sample():
    args = [arg.requires_grad_() for arg in tensors(2, 3, 2, 2, 2, dtype=torch.float64)]
    assert torch.autograd.gradgradcheck(cbam, args, fast_mode=True, check_fwd_over_rev=True)
    ours, wanted = (
        torch.func.vmap(torch.func.grad(lambda x, f=f: f(x[None], *args[1:]).sin().sum()))(args[0])
        for f in (cbam, equation)
    )
    torch.testing.assert_close(ours, wanted)


@both_backends
def test_one_nan_spoils_its_sample_and_no_other(backend):
    args = tensors(2, 5, 3, 4, 2, device=DEVICE)
    args[0][0, 3, 1, 2] = torch.nan
    with fastmsf.use_backend(backend):
        (out, grad_x, *grad_weights), _ = with_gradients(cbam, args)
    assert out[0].isnan().all() and grad_x[0].isnan().all()
    assert out[1].isfinite().all() and grad_x[1].isfinite().all()
    assert all(gradient.isnan().any() for gradient in grad_weights)


@both_backends
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format], ids=str)
def test_layout_and_dtype_are_kept_under_autocast(backend, layout):
    x, *weights = tensors(2, 8, 3, 5, 2, device=DEVICE)
    x = x.contiguous(memory_format=layout)
    with fastmsf.use_backend(backend), torch.autocast(DEVICE, torch.bfloat16):
        out = cbam(x, *weights)
    assert out.stride() == x.stride()
    torch.testing.assert_close(out, equation(x, *weights))


@pytest.mark.parametrize(
    ("index", "bad", "error", "message"),
    [
        (0, torch.zeros(4, 3, 3), ValueError, "x must have shape"),
        (0, torch.zeros(1, 4, 0, 3), ValueError, "x must have shape"),
        (0, torch.zeros(1, 4, 3, 3, dtype=torch.int32), TypeError, "int32"),
        (1, torch.zeros(2, 5), ValueError, r"reduce_weight must have shape \(hidden, 4\)"),
        (2, torch.zeros(2, 4), ValueError, r"expand_weight must have shape \(4, 2\)"),
        (3, torch.zeros(1, 2, 3, 3), ValueError, "spatial_weight must have shape"),
        (3, torch.zeros(1, 2, 7, 7, device="meta"), ValueError, "device meta"),
    ],
)
def test_bad_input_is_named(index, bad, error, message):
    args = tensors(1, 4, 3, 3, 2)
    with pytest.raises(error, match=message):
        cbam(*args[:index], bad, *args[index + 1 :])
