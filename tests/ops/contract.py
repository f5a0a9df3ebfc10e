"""What every op promises, as tests. An op's test file subclasses `OpContract` and adds its own."""

import random
from unittest import mock

import pytest
import torch

import fastmsf

from .compare import (
    DEVICE,
    assert_matches_equation,
    failing_kernels,
    is_float,
    recorded_launches,
    with_gradients,
)
from .dry_run import compiled_variants

both_backends = pytest.mark.parametrize("backend", ["reference", "triton"])
STORAGE = [torch.float32, torch.float16, torch.bfloat16]


def restride(tensor, rng):
    """The same values, with the axes in a random order in memory and sometimes a gap and an offset."""
    order = rng.sample(range(tensor.dim()), tensor.dim())
    stored = tensor.permute(order).contiguous()
    if tensor.dim() and rng.random() < 0.5:
        stored = torch.stack([torch.zeros_like(stored), stored], -1)[..., 1]
    return stored.permute([order.index(axis) for axis in range(tensor.dim())])


class OpContract:
    """Subclasses set the attributes below; their module defines `model_calls()` for the compiler."""

    op = None  # the Op
    function = None  # staticmethod: the public function
    equation = None  # staticmethod: the plainest statement of it, on the same arguments
    arguments = None  # staticmethod (rng, batch): small random float32 arguments of random shapes
    max_launches = None  # forward plus backward on `arguments`, ATen's included
    is_deterministic_in = None  # how many trailing gradients are reproducible; all by default

    def draw(self, seed=0, batch=2, dtype=torch.float32):
        args = self.arguments(random.Random(seed), batch)
        args = [arg.to(dtype) if is_float(arg) else arg for arg in args]
        return [arg.to(DEVICE) if isinstance(arg, torch.Tensor) else arg for arg in args]

    def dtypes(self, rng, count):
        return [rng.choice(STORAGE) for _ in range(count)]

    def model_cases(self):
        """Arguments at the models' sizes and types, which are too slow to interpret."""
        return []

    def check(self, args, backend, grad=None):
        assert_matches_equation(self.function, self.equation, args, backend, grad)

    @both_backends
    @pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.emulated), 2, 3])
    def test_any_shape_and_strides(self, backend, seed):
        rng = random.Random(seed)
        args = [
            restride(arg, rng) if isinstance(arg, torch.Tensor) else arg
            for arg in self.draw(seed, 1 + seed % 3)
        ]
        self.check(args, backend, restride(torch.randn_like(self.equation(*args)), rng))

    @both_backends
    @pytest.mark.parametrize("seed", range(4, 7))
    def test_any_mix_of_dtypes(self, backend, seed):
        args = self.draw(seed)
        dtypes = self.dtypes(random.Random(seed), len(args))
        self.check([a.to(d) if is_float(a) else a for a, d in zip(args, dtypes, strict=True)], backend)

    @pytest.mark.emulated
    def test_at_the_models_sizes(self, compiled_kernels):
        for args in self.model_cases() or [self.draw(dtype=torch.bfloat16)]:
            self.check(args, "triton")

    @both_backends
    def test_gradient_of_a_sum_which_has_stride_zero(self, backend):
        args = self.draw()
        self.check(args, backend, torch.ones((), device=DEVICE).expand(self.equation(*args).shape))

    @both_backends
    def test_gradcheck(self, backend):
        args = [arg.requires_grad_() if is_float(arg) else arg for arg in self.draw(dtype=torch.float64)]
        self.check(args, backend)
        with fastmsf.use_backend(backend):
            assert torch.autograd.gradcheck(self.function, args, fast_mode=True, nondet_tol=1e-12)

    @both_backends
    def test_empty_batch(self, backend):
        with fastmsf.use_backend(backend), recorded_launches():
            results, _ = with_gradients(self.function, self.draw(batch=0))
        assert results[0].numel() == 0
        assert not any(gradient.any() for gradient in results[1:])

    @both_backends
    def test_nan_in_is_nan_out(self, backend):
        clean = self.draw()
        for index in [index for index, arg in enumerate(clean) if is_float(arg)]:
            args = [*clean[:index], torch.full_like(clean[index], torch.nan), *clean[index + 1 :]]
            with fastmsf.use_backend(backend):
                assert self.function(*args).isnan().any(), f"argument {index}"

    def test_repeats_exactly_and_writes_no_input(self):
        args = self.draw()
        grad = torch.randn_like(self.equation(*args))
        tensors = [grad, *filter(torch.is_tensor, args)]
        before = [tensor.clone() for tensor in tensors]
        with fastmsf.use_backend("triton"):
            first, second = (with_gradients(self.function, args, grad)[0] for _ in range(2))
            with torch.no_grad():
                assert torch.equal(self.function(*args), first[0])
        count = self.is_deterministic_in or len(first)
        assert all(map(torch.equal, first[-count:], second[-count:]))
        assert all(map(torch.equal, tensors, before))

    def test_each_gradient_alone(self):
        args = self.draw()
        with fastmsf.use_backend("triton"):
            (_, *together), grad = with_gradients(self.function, args)
            for index, wanted in zip(
                [i for i, arg in enumerate(args) if is_float(arg)], together, strict=True
            ):
                leaf = args[index].detach().requires_grad_()
                self.function(*args[:index], leaf, *args[index + 1 :]).backward(grad)
                torch.testing.assert_close(leaf.grad, wanted)

    def test_launch_budget(self):
        args = self.draw()
        grad = torch.randn_like(self.equation(*args))
        with fastmsf.use_backend("triton"), recorded_launches(execute=False) as launches:
            with_gradients(self.function, args, grad)
        assert len(launches) <= self.max_launches, (launches.kernels, launches.aten)

    def test_second_derivative_raises(self):
        args = [arg.requires_grad_() if is_float(arg) else arg for arg in self.draw()]
        with fastmsf.use_backend("triton"), pytest.raises(RuntimeError, match="second derivative"):
            torch.autograd.grad(self.function(*args).sum(), args[0], create_graph=True)

    def test_opcheck(self, monkeypatch):
        calls, forward = [], self.op.kernels.forward
        monkeypatch.setattr(self.op.kernels, "forward", lambda *args: calls.append(args) or forward(*args))
        with fastmsf.use_backend("triton"):
            with_gradients(self.function, self.draw())
        args = [arg.detach().requires_grad_(arg.requires_grad) if is_float(arg) else arg for arg in calls[0]]
        assert set(torch.library.opcheck(self.op.custom_op, [True, *args]).values()) == {"SUCCESS"}

    @both_backends
    def test_compiles_to_one_graph(self, backend):
        torch.compiler.reset()
        compiled = torch.compile(self.function, fullgraph=True, backend="aot_eager")
        args = self.draw()
        with fastmsf.use_backend(backend):
            eager, grad = with_gradients(self.function, args)
            with mock.patch.object(self.op.kernels, "backward", wraps=self.op.kernels.backward) as kernel:
                torch.testing.assert_close(with_gradients(compiled, args, grad)[0], eager)
        assert kernel.called == (backend == "triton")

    @pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
    @pytest.mark.parametrize("failing", ["forward", "backward"])
    def test_auto_outlives_a_failing_kernel(self, failing, compiled):
        torch.compiler.reset()
        function = torch.compile(self.function, backend="aot_eager") if compiled else self.function
        args = self.draw()
        with fastmsf.use_backend("reference"):
            wanted, grad = with_gradients(self.function, args)
        with failing_kernels(self.op, failing) as failures, pytest.warns(match="no room") as caught:
            first, second = (with_gradients(function, args, grad)[0] for _ in range(2))
        assert len(failures) == len([each for each in caught if "no room" in str(each.message)]) == 1
        torch.testing.assert_close(first[1:], wanted[1:])
        torch.testing.assert_close(second, wanted)

    @pytest.mark.parametrize("arch", [80, 86, 90])
    def test_compiles_for(self, arch):
        variants = compiled_variants(type(self).__module__, arch)
        assert variants
        if arch == 90:
            assert not [variant for variant in variants if variant.stack]
            self.check_machine_code(variants)

    def check_machine_code(self, variants):
        """An op's own demands on its sm_90 code, beyond no spills."""
