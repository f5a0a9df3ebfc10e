import pytest
import torch
import torch.nn.functional as F

import fastmsf
from fastmsf.ops import offset_sample
from fastmsf.ops.offset_sample import op

from .compare import DEVICE, recorded_launches
from .contract import OpContract, both_backends


def equation(image, offsets, size=None, padding="border"):
    size = size or image.shape[2:]
    y, x = torch.meshgrid([torch.linspace(-1, 1, side, dtype=image.dtype) for side in size], indexing="ij")
    grid = F.interpolate(offsets, size, mode="bilinear", align_corners=True) + torch.stack([x, y]).to(image)
    return F.grid_sample(image, grid.permute(0, 2, 3, 1), padding_mode=padding, align_corners=True)


def arguments(rng, batch):
    image = torch.randn(batch, rng.choice([1, 3]), rng.randint(2, 9), rng.randint(2, 21))
    offsets = 0.4 * torch.randn(batch, 2, rng.randint(1, 3), rng.randint(1, 6))
    size = rng.choice([None, (rng.randint(2, 9), rng.randint(2, 21))])
    return [image, offsets, size, rng.choice(["border", "zeros"])]


def model_calls():
    for shape in [(256, 1, 32, 100), (7, 3, 64, 256)]:
        offsets = torch.empty(shape[0], 2, 3, 11, dtype=torch.bfloat16, requires_grad=True)
        out = offset_sample(torch.empty(shape, requires_grad=shape[1] == 3), offsets)
        out.backward(torch.empty_like(out))
    offsets = torch.empty(1, 2, 1, 1, dtype=torch.float64, requires_grad=True)
    offset_sample(torch.empty(1, 1, 1, 1), offsets, padding="zeros").sum().backward()


class TestOffsetSample(OpContract):
    op = op
    function = staticmethod(offset_sample)
    equation = staticmethod(equation)
    arguments = staticmethod(arguments)
    max_launches = 4  # two, and two more for the image's gradient
    is_deterministic_in = 1

    def model_cases(self):
        """A line. In float32, a few of so many samples would round into the next pixel."""
        image, offsets = (
            torch.randn(2, 1, 32, 280, device=DEVICE),
            0.1 * torch.randn(2, 2, 3, 34, device=DEVICE),
        )
        return [[image.double(), offsets.double()]]

    @both_backends
    @pytest.mark.parametrize(
        ("image", "cells", "size"),
        [
            ((32, 100), (3, 11), None),
            ((9, 150), (2, 40), (6, 140)),
            ((5, 7), (7, 19), (3, 4)),
            ((1, 1), (1, 1), None),
            ((4, 6), (3, 3), (1, 1)),
            ((1, 6), (2, 2), (3, 1)),
        ],
    )
    def test_many_tiles_dense_offsets_and_sizes_of_one(self, backend, image, cells, size):
        offsets = 0.3 * torch.randn(1, 2, *cells, dtype=torch.float64, device=DEVICE)
        self.check([torch.randn(1, 2, *image, dtype=torch.float64, device=DEVICE), offsets, size], backend)

    @both_backends
    @pytest.mark.parametrize("padding", ["border", "zeros"])
    @pytest.mark.parametrize("reach", [2.0, 1e12])
    def test_samples_outside_the_image(self, backend, padding, reach):
        image, offsets, *_ = self.draw(dtype=torch.float64)
        self.check([image, offsets * reach, None, padding], backend)


def test_zero_offsets_return_the_image_exactly():
    image = torch.randn(1, 1, 32, 100, device=DEVICE)
    with fastmsf.use_backend("triton"):
        assert torch.equal(offset_sample(image, image.new_zeros(1, 2, 3, 11)), image)


@both_backends
@pytest.mark.parametrize("padding", ["border", "zeros"])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_one_bad_offset_spoils_only_its_sample(backend, padding, bad):
    offsets = torch.zeros(2, 2, 3, 4, device=DEVICE)
    offsets[0, 1, 1, 2] = bad
    with fastmsf.use_backend(backend):
        out = offset_sample(torch.randn(2, 1, 6, 9, device=DEVICE), offsets.requires_grad_(), padding=padding)
    out.square().sum().backward()
    assert out[0].isnan().any()
    assert out[1].isfinite().all()
    assert offsets.grad[1].isfinite().all()


def test_a_model_pays_one_launch_each_way():
    image, grad = torch.randn(2, 2, 1, 32, 100, device=DEVICE)
    offsets = torch.zeros(2, 2, 3, 11, dtype=torch.bfloat16, device=DEVICE, requires_grad=True)
    with fastmsf.use_backend("triton"), recorded_launches(execute=False) as launches:
        torch.autograd.grad(offset_sample(image, offsets), offsets, grad)
    assert (launches.kernels, launches.aten) == (["offset_sample_forward", "offset_sample_backward"], [])


def test_only_the_image_gradient_is_refused_in_deterministic_mode(deterministic):
    image, offsets = torch.randn(1, 1, 4, 4, device=DEVICE), torch.randn(1, 2, 2, 2, device=DEVICE)
    with fastmsf.use_backend("triton"):
        offset_sample(image, offsets.requires_grad_()).sum().backward()
        with pytest.raises(RuntimeError, match="deterministic"):
            offset_sample(image.requires_grad_(), offsets).sum().backward()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"image": torch.zeros(1, 4, 4)}, ValueError, "image must have shape"),
        ({"image": torch.zeros(1, 1, 0, 4)}, ValueError, "image must have shape"),
        ({"image": torch.zeros(1, 1, 4, 4, dtype=torch.uint8)}, TypeError, "uint8"),
        ({"offsets": torch.zeros(2, 2, 3, 3)}, ValueError, r"\(1, 2, rows, columns\)"),
        ({"offsets": torch.zeros(1, 2, 3, 3, device="meta")}, ValueError, "device meta"),
        ({"size": (0, 4)}, ValueError, "size"),
        ({"size": 4}, ValueError, "size"),
        ({"padding": "reflection"}, ValueError, "reflection"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        offset_sample(**{"image": torch.zeros(1, 1, 4, 4), "offsets": torch.zeros(1, 2, 3, 3)} | change)
