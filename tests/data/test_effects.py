import numpy as np
import pytest
import torch

from fastmsf.data.effects import Dice, blur, compress, overexpose, veil, zoom

NONE = np.zeros(1)


def point():
    image = torch.zeros(1, 1, 33, 101)
    image[0, 0, 16, 50] = 1
    return image


def deviations(image):
    x, y = torch.arange(101) - 50, torch.arange(33)[:, None] - 16
    return [float((image * offset**2).sum().sqrt()) for offset in (x, y)]


def test_blur_has_the_asked_width_on_each_axis():
    blurred = blur(point(), (np.array([3.0]), np.array([1.5])), (NONE, NONE), NONE, NONE)
    assert blurred.sum() == pytest.approx(1, abs=1e-2)
    assert deviations(blurred) == pytest.approx([3, 1.5], rel=0.03)


def test_motion_smears_along_a_line_or_doubles_the_image():
    motion = np.array([10.0]), NONE
    smeared, doubled = (blur(point(), (NONE, NONE), motion, ghost, NONE) for ghost in (NONE, NONE + 1))
    assert smeared[0, 0, 16, 47:54].tolist() == pytest.approx([0.1] * 7, abs=0.01)
    assert doubled[0, 0, 16, [45, 50, 55]].tolist() == pytest.approx([0.5, 0, 0.5], abs=1e-3)


def test_zoom_by_half_averages_into_the_top_left_corner():
    image = torch.rand(1, 3, 8, 12)
    halved = zoom(image, NONE + 0.5, NONE + 0.5)[:, :, :4, :6]
    torch.testing.assert_close(halved, torch.nn.functional.avg_pool2d(image, 2))


def test_compression_is_lossless_when_fine_and_leaves_flat_blocks_when_coarse():
    image = torch.rand(2, 3, 16, 20) * 0.1 + 0.5
    fine, coarse = compress(image, torch.tensor([0.0, 1.0]).view(2, 1, 1, 1))
    torch.testing.assert_close(fine, image[0], atol=1e-3, rtol=0)
    assert coarse[:, :8, :8].std((1, 2)).max() < 1e-5


def test_overexposure_widens_a_lit_stroke_within_the_same_range():
    soft = blur(point(), (np.array([3.0]), np.array([3.0])), (NONE, NONE), NONE, NONE)
    exposed = overexpose(soft, Dice(np.random.default_rng(0), 1))
    assert (exposed > soft.max() / 2).sum() > 1.2 * (soft > soft.max() / 2).sum()
    torch.testing.assert_close(exposed.aminmax(), soft.aminmax())


def test_a_veil_outshines_fine_detail_and_keeps_it():
    stripes = 0.1 * (-1.0) ** torch.arange(100).expand(8, 1, 32, 100)
    veiled = veil(stripes, Dice(np.random.default_rng(0), 8))
    assert (veiled.diff().sign() == stripes.diff().sign()).all()
    assert veiled.std() > 1.5 * veiled.diff().abs().mean() / 2
