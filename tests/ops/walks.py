"""What the tests of the recurrent ops share."""

import pytest
import torch

import fastmsf

from .compare import DEVICE, assert_accurate, is_float, recorded_launches, with_gradients
from .contract import OpContract, both_backends
from .dry_run import compiled_variants

# The columns of each width that a crop can be given.
LINE_COLUMNS = [25, 36, 50, 70, 100, 140, 200, 280, 400, 560, 800]


def crowd_the_card(monkeypatch, multiprocessors=1):
    """Make small batches take several rows a program, as large ones do: the most, by default."""
    from fastmsf.kernels import walk

    real = walk.card
    monkeypatch.setattr(walk, "card", lambda tensor: real(tensor)._replace(multiprocessors=multiprocessors))


class WalkContract(OpContract):
    """`OpContract`, and what walks add. The module also defines `widest_calls` and `many_sizes`."""

    variants_for_many_sizes = None

    def check_rounding(self, args, backend, dtype=torch.float32):
        """Float32 `args`, under autocast if `dtype` is narrower, against the equation's own error in `dtype`.

        A few values can round luckily. So the yardstick is the worst of several runs, whose inputs differ
        by less than one rounding.
        """
        exact, grad = with_gradients(self.equation, [a.double() if is_float(a) else a for a in args])
        # The backward pass is inside too, as careless callers have it.
        with fastmsf.use_backend(backend), torch.autocast(DEVICE, dtype, enabled=dtype != torch.float32):
            actual, _ = with_gradients(self.function, args, grad)

        def rounded(tensor):
            shift = (torch.rand_like(tensor, dtype=torch.float64) - 0.5) * torch.finfo(dtype).eps
            return (tensor * (1 + shift)).to(dtype)

        runs = [
            with_gradients(self.equation, [rounded(a) if is_float(a) else a for a in args], grad)[0]
            for _ in range(8)
        ]
        for index, (ours, truth, *peers) in enumerate(zip(actual, exact, *runs, strict=True)):
            errors = torch.stack([(peer - truth).abs().max() for peer in peers])
            assert_accurate(ours, truth, peers[errors.argmax()].float(), f"result {index}")
        return actual[0], exact[0]

    @both_backends
    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
    def test_autocast_narrows_the_products_only(self, backend, dtype):
        actual, exact = self.check_rounding(self.draw(seed=1), backend, dtype)
        if backend == "triton":
            assert (actual - exact).abs().max() > torch.finfo(dtype).eps / 100

    @pytest.mark.emulated
    def test_at_the_models_sizes(self, compiled_kernels):
        for args in self.model_cases():
            for dtype in (torch.float32, torch.bfloat16):
                self.check_rounding(args, "triton", dtype)

    @both_backends
    def test_gradcheck(self, backend):
        """The kernels take no float64, so their gradients meet central differences in float32."""
        if backend == "reference":
            return super().test_gradcheck(backend)
        args, step = self.draw(), 1 / 64
        with fastmsf.use_backend(backend):
            (_, *gradients), grad = with_gradients(self.function, args)
            floats = [index for index, arg in enumerate(args) if is_float(arg)]
            for index, gradient in zip(floats, gradients, strict=True):
                # The part along the gradient shows a wrong scale, and the random part a missing term.
                way = sum(part / part.norm() for part in (gradient, torch.randn_like(gradient)))
                ahead, behind = (
                    self.function(*args[:index], args[index] + sign * step * way, *args[index + 1 :]).double()
                    for sign in (1, -1)
                )
                slope = ((ahead - behind) * grad).sum() / (2 * step)
                assert (slope - (gradient * way).sum()).abs() <= 0.005 * gradient.norm(), f"argument {index}"

    def test_kernels_refuse_float64(self):
        with fastmsf.use_backend("triton"), pytest.raises(ValueError, match="float64"):
            self.function(*self.draw(dtype=torch.float64))

    def test_launchers_ignore_autocast(self):
        args = self.draw()
        with fastmsf.use_backend("triton"):
            leaf = args[0].requires_grad_()
            out = self.function(*args).sum()
            (outside,) = torch.autograd.grad(out, leaf, retain_graph=True)
            with torch.autocast(DEVICE, torch.bfloat16):
                assert torch.equal(torch.autograd.grad(out, leaf)[0], outside)

    def test_no_host_sync(self):
        with fastmsf.use_backend("triton"), recorded_launches(execute=False) as launches:
            with_gradients(self.function, self.draw())
        assert not {"_local_scalar_dense", "nonzero"} & set(launches.aten)

    @pytest.mark.parametrize("arch", [80, 86, 90])
    def test_compiles_for(self, arch):
        """Walks compile slowly, so the cards with less shared memory get only the largest tiles."""
        if arch == 90:
            super().test_compiles_for(arch)
        else:
            assert compiled_variants(type(self).__module__, arch, "widest_calls")

    def test_batch_size_and_length_cause_no_recompiles(self):
        assert len(compiled_variants(type(self).__module__, 90, "many_sizes")) == self.variants_for_many_sizes

    def check_machine_code(self, variants):
        for variant in variants:
            assert variant.load == 16, variant
            assert variant.matrix != "-" or variant.name in ("copy_many", "attention_keys_backward"), variant
