import numpy as np
import pytest
import torch

from fastmsf.data.augment import augment, warp
from fastmsf.data.effects import Dice


def seeded(seed):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("shape", [(40, 1, 32, 100), (20, 3, 15, 37), (1, 1, 1, 1), (0, 3, 32, 100)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_result_matches_the_input_which_is_untouched(shape, dtype):
    images = (torch.rand(shape) * 2 - 1).to(dtype).contiguous(memory_format=torch.channels_last)
    before = images.clone()
    with torch.autocast("cpu"):
        result = augment(images, seeded(0))
    assert (result.shape, result.dtype, result.stride()) == (shape, dtype, images.stride())
    assert (result.abs() <= 1).all()
    assert torch.equal(images, before)


def test_the_generator_alone_decides_and_each_image_differs():
    images = torch.rand(1, 1, 32, 100).expand(64, -1, -1, -1)
    generator, state = seeded(0), torch.get_rng_state()
    first, second = augment(images, generator), augment(images, generator)
    assert torch.equal(first, augment(images, seeded(0)))
    assert not torch.equal(first, second)
    assert len(first.unique(dim=0)) > 48
    assert torch.equal(torch.get_rng_state(), state)


def test_a_flat_image_stays_finite():
    assert augment(torch.zeros(64, 1, 32, 100), seeded(0)).isfinite().all()


def test_warping_keeps_the_first_and_last_symbols_in_view():
    images = torch.zeros(300, 2, 32, 100)
    images[:, 0, 5:27, 1:8] = images[:, 1, 5:27, 92:99] = 1
    warped = warp(images, Dice(np.random.default_rng(0), 300))
    assert (warped.sum((2, 3)) > 0.35 * 22 * 7).all()
    assert warped[:, :, [0, -1]].sum((2, 3)).gt(3).float().mean() < 0.05


def test_a_line_is_slanted_and_shifted_no_more_than_a_word():
    def moves(width):
        """How far the top and the bottom of the line's last stroke go, in pixels."""
        images = torch.zeros(100, 2, 32, width)
        images[:, 0, 8:12, -20:-16] = images[:, 1, 20:24, -20:-16] = 1
        ink = warp(images, Dice(np.random.default_rng(0), 100)).sum(2)
        return (ink * torch.arange(width)).sum(2) / ink.sum(2) - (width - 18.5)

    assert moves(1600).abs().max() < 1.5 * moves(128).abs().max()


def test_padding_stays_and_a_padded_crop_is_warped_as_it_would_be_alone():
    crops = torch.rand(64, 1, 32, 100) * 2 - 1
    padded = torch.nn.functional.pad(crops, (0, 300), value=128 / 127.5 - 1)
    result = augment(padded, seeded(0))
    assert torch.equal(result[..., 100:], padded[..., 100:])
    assert (result != padded).flatten(1).any(1).sum() > 48
    alone = warp(crops, Dice(np.random.default_rng(0), 64))
    within = warp(padded, Dice(np.random.default_rng(0), 64), torch.full((64, 1, 1, 1), 100))
    torch.testing.assert_close(within[..., :100], alone, rtol=0, atol=1e-3)


def test_bad_batches_are_refused():
    with pytest.raises(TypeError, match="uint8"):
        augment(torch.zeros(1, 1, 8, 8, dtype=torch.uint8), seeded(0))
    with pytest.raises(ValueError, match=r"\(1, 8, 8\)"):
        augment(torch.zeros(1, 8, 8), seeded(0))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_it_runs_on_a_gpu_with_a_generator_on_either_device(device):
    images = torch.rand(64, 3, 32, 100, device="cuda")
    first, second = (augment(images, torch.Generator(device).manual_seed(0)) for _ in range(2))
    assert first.is_cuda
    assert torch.equal(first, second)
    assert not torch.equal(first, images)
