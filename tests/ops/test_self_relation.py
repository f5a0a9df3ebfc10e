from importlib import import_module

import pytest
import torch
import torch.nn.functional as F

import fastmsf
from fastmsf.ops import self_relation
from fastmsf.ops.self_relation import op

from .compare import DEVICE, assert_accurate, recorded_launches, with_gradients
from .contract import OpContract, both_backends

MODEL_SHAPES = [(1920, 8), (480, 16), (120, 32), (120, 64)]


def equation(query_score, key_score, values, negative_slope=0.2):
    scores = F.leaky_relu(query_score[..., :, None] + key_score[..., None, :], negative_slope)
    return scores.softmax(-1).to(values.dtype) @ values


def arguments(rng, batch):
    shape = (batch, rng.randint(1, 2), rng.randint(5, 8))
    values = torch.randn(*shape, rng.choice([2, 3, 8, 17]))
    return [torch.randn(shape), torch.randn(shape), values, rng.choice([0.01, 0.2, 0.6])]


def one_head(cells, width, dtype=torch.float64, spread=1.0):
    queries, keys = spread * torch.randn(2, 1, 1, cells, dtype=torch.float64, device=DEVICE)
    return [queries.to(dtype), keys.to(dtype), torch.randn(1, 1, cells, width, device=DEVICE).to(dtype)]


def as_the_layer_does(cells, width, dtype, batch=2, heads=8, device="cpu"):
    """Strided views of one embedding, and an incoming gradient with the cells outermost."""
    embedded = torch.zeros(batch, cells, heads * (width + 2), dtype=dtype, device=device)
    values, queries, keys = embedded.split([heads * width, heads, heads], 2)
    values = values.unflatten(2, (heads, width)).transpose(1, 2)
    return [queries.mT, keys.mT, values], torch.zeros_like(values)


def model_calls():
    for cells, width in [*MODEL_SHAPES[::3], (20_000, 8)]:
        with_gradients(self_relation, *as_the_layer_does(cells, width, torch.bfloat16))
    with_gradients(self_relation, *as_the_layer_does(1, 1, torch.float64, batch=1, heads=1))


def other_calls():
    """More shapes and types for `tests.ops.dry_run`, which take too long to compile in every test run."""
    for cells, width in [*MODEL_SHAPES, (1, 1), (30, 64), (120, 5), (120, 60), (120, 128), (300, 1024)]:
        for dtype in (torch.bfloat16, torch.float32):
            with_gradients(self_relation, *as_the_layer_does(cells, width, dtype))
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    for cells, dtype in [
        (30, torch.float32),
        (120, torch.float16),
        (200, torch.float16),
        (200, torch.float64),
    ]:
        with_gradients(self_relation, *as_the_layer_does(cells, 16, dtype))


class TestTiled(OpContract):
    """The reference's pairs and the kernels' tiles."""

    op = op
    function = staticmethod(self_relation)
    equation = staticmethod(equation)
    arguments = staticmethod(arguments)
    max_launches = 2
    sorts = False

    @pytest.fixture(autouse=True)
    def forced_form(self, monkeypatch):
        for module in (import_module("fastmsf.ops.self_relation"), op.kernels):
            monkeypatch.setattr(module, "prefers_sorting", lambda *_: self.sorts)

    def model_cases(self):
        return [one_head(120, 64, torch.bfloat16)]

    def check_machine_code(self, variants):
        wide = [variant for variant in variants if variant.name != "merge_scores"][:6]
        assert {variant.load for variant in wide} == {16}
        assert [variant.matrix for variant in wide].count("HGMMA") == 2

    @both_backends
    @pytest.mark.parametrize(("cells", "width"), [(1, 1), (2, 128), (16, 4), (70, 100), (100, 1)])
    def test_sizes_of_one_and_many_tiles(self, backend, cells, width):
        self.check(one_head(cells, width), backend)

    @both_backends
    @pytest.mark.parametrize("slope", [0, 1])
    def test_slopes_at_both_ends(self, backend, slope):
        self.check([*one_head(9, 3, spread=3), slope], backend)

    @both_backends
    @pytest.mark.parametrize(("query_shift", "key_shift"), [(0, 0), (900, 0), (-900, 0), (-900, 900)])
    def test_scores_in_the_hundreds(self, backend, query_shift, key_shift):
        queries, keys, values = one_head(24, 4, spread=200 if query_shift == 0 else 1)
        self.check([queries + query_shift, keys + key_shift, values], backend)

    @both_backends
    @pytest.mark.parametrize("spread", [1, 10, 300])
    def test_float32_loses_nothing_to_cancellation(self, backend, spread):
        args = one_head(32, 4, torch.float32, spread)
        with fastmsf.use_backend(backend):
            ours, grad = with_gradients(self_relation, args)
        exact = with_gradients(equation, [arg.double() for arg in args], grad)[0]
        peer = with_gradients(equation, args, grad)[0]
        assert_accurate(ours[0], exact[0], peer[0])
        # Under a sharp softmax the scores' gradients vanish, so the three share one scale.
        assert_accurate(*(torch.cat([part.flatten() for part in each[1:]]) for each in (ours, exact, peer)))

    @both_backends
    @pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
    def test_tied_keys_and_pairs_on_the_kink(self, backend, dtype):
        queries = torch.tensor([[[-0.0, 0.0, 1, -1, 1, -2, 2]]], dtype=dtype, device=DEVICE)
        keys = torch.tensor([[[0.0, -0.0, -1, 1, 1, -1, 2]]], dtype=dtype, device=DEVICE)
        self.check([queries, keys, one_head(7, 8, dtype)[2]], backend)

    @both_backends
    @pytest.mark.filterwarnings(
        "ignore:invalid value"
    )  # the interpreter's 0 × inf, in a lane that is dropped
    def test_a_key_of_minus_infinity_is_masked_out(self, backend):
        queries, keys, values = one_head(8, 3, torch.float32)
        keys[..., ::3] = -torch.inf
        self.check([queries, keys, values], backend)

    @both_backends
    @pytest.mark.parametrize("spoilt", range(3))
    @pytest.mark.parametrize("bad", [torch.nan, -torch.nan])
    def test_one_nan_spreads_as_in_the_equation(self, backend, spoilt, bad):
        args = [torch.cat([arg, arg]) for arg in one_head(3, 2, torch.float32)]
        args[spoilt][0, 0, 1] = bad
        with fastmsf.use_backend(backend):
            assert torch.equal(self_relation(*args).isnan(), equation(*args).isnan())

    @pytest.mark.parametrize("scale", [2.0**-9, 2.0**10])
    def test_float16_gradients_under_loss_scaling(self, scale):
        queries, keys, values = one_head(16 if self.sorts else 150, 16, torch.float16)
        grad = scale * (1 + torch.rand_like(values))
        self.check([queries, keys, values + 4], "triton", grad)


class TestSorted(TestTiled):
    max_launches = 3
    sorts = True
    test_compiles_for = None  # `model_calls` has both forms

    @pytest.mark.emulated
    def test_a_map_too_long_to_sort_in_registers(self):
        self.check(one_head(2100, 2, torch.float32), "triton")

    def model_cases(self):
        return [one_head(1920, 8, torch.bfloat16), one_head(120, 32, torch.float32)]

    def test_exports_without_searchsorted_for_any_batch(self):
        layer = fastmsf.SelfRelation(4, heads=2).eval()
        batch = {0: torch.export.Dim("batch")}
        exported = torch.export.export(layer, (torch.randn(2, 4, 2, 4),), dynamic_shapes=(batch,))
        assert "searchsorted" not in str(exported.graph)
        x = 3 * torch.randn(9, 4, 2, 4)
        torch.testing.assert_close(exported.module()(x), layer(x))

    def test_the_reference_has_a_second_derivative(self):
        with fastmsf.use_backend("reference"):
            assert torch.autograd.gradgradcheck(self_relation, [a.requires_grad_() for a in one_head(4, 2)])


@pytest.mark.parametrize(("cells", "width"), MODEL_SHAPES)
def test_a_model_pays_a_launch_each_way_and_one_to_sort(cells, width):
    args, grad = as_the_layer_does(cells, width, torch.bfloat16, device=DEVICE)
    with fastmsf.use_backend("triton"), recorded_launches(execute=False) as launches:
        (out, *_), _ = with_gradients(self_relation, args, grad)
    sort = ["merge_scores"] if cells > 120 else []
    assert (launches.kernels, launches.aten) == (
        [*sort, "self_relation_forward", "self_relation_backward"],
        [],
    )
    assert out.transpose(1, 2).is_contiguous()


@both_backends
def test_what_is_kept_for_backward_grows_with_the_cells_not_the_pairs(backend):
    def kept_values(cells):
        sizes = []
        hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t)
        with fastmsf.use_backend(backend), recorded_launches(execute=False), hooks:
            self_relation(*(arg.requires_grad_() for arg in one_head(cells, 8, torch.float32)))
        return sum(sizes)

    assert 0 < kept_values(20_000) <= 10 * kept_values(2_000)


def test_a_head_too_wide_for_the_kernels_is_refused_by_name():
    with fastmsf.use_backend("triton"), pytest.raises(ValueError, match="over 1024 wide"):
        self_relation(*one_head(2, 1025))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"values": torch.zeros(1, 2, 3)}, ValueError, "values must have shape"),
        ({"values": torch.zeros(1, 2, 0, 4)}, ValueError, "values must have shape"),
        ({"query_score": torch.zeros(1, 1, 3)}, ValueError, r"query_score must have shape \(1, 2, 3\)"),
        ({"key_score": torch.zeros(1, 2, 4)}, ValueError, "key_score must have shape"),
        ({"key_score": torch.zeros(1, 2, 3, dtype=torch.long)}, TypeError, "int64"),
        ({"key_score": torch.zeros(1, 2, 3, device="meta")}, ValueError, "device meta"),
        ({"negative_slope": -0.1}, ValueError, "negative_slope"),
        ({"negative_slope": 1.5}, ValueError, "negative_slope"),
        ({"negative_slope": torch.nan}, ValueError, "negative_slope"),
    ],
)
def test_bad_input_is_named(change, error, message):
    scores = {"query_score": torch.zeros(1, 2, 3), "key_score": torch.zeros(1, 2, 3)}
    with pytest.raises(error, match=message):
        self_relation(**scores | {"values": torch.zeros(1, 2, 3, 4)} | change)
