import pytest
import torch
from PIL import Image

import fastmsf
from fastmsf.images import Preprocessing
from fastmsf.nn.padding import turn_over

from ..samples import draw_word, small_model

TEXTS = ["a", "two words", "a line that is a good deal longer"]


@pytest.fixture
def model():
    return small_model("msfarn", "latin", any_width=True, orientation=True, max_length=40)


@pytest.mark.parametrize(
    ("size", "width"),
    [((5, 90), 100), ((170, 32), 100), ((175, 32), 144), ((1800, 48), 800), ((9000, 32), 3200)],
)
def test_a_crop_takes_the_width_nearest_its_own(size, width):
    preprocessing = Preprocessing((32, 100), 1, any_width=True)
    assert preprocessing.resize(Image.new("RGB", size)).shape == (32, width, 1)
    assert preprocessing.overflows(size) == (size[0] == 9000)
    assert Preprocessing((32, 100), 1).width_for(size) == 100


def test_mixed_crops_are_one_batch_that_trains_every_weight(model):
    images = model.preprocess(map(draw_word, TEXTS))
    alone = [model.preprocess(draw_word(text)).shape[3] for text in TEXTS]
    assert model.crop_widths(images).tolist() == alone == sorted(set(alone))
    model(images, TEXTS).loss.backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []


def test_padding_changes_neither_the_statistics_nor_the_reading(model):
    crops = [draw_word(text) for text in reversed(TEXTS)]
    images = model.eval().preprocess(crops)
    for crop, standardised, logits in zip(
        crops, model.standardise(images), model(images).logits, strict=True
    ):
        alone = model.preprocess(crop)
        torch.testing.assert_close(standardised[..., : alone.shape[3]], model.standardise(alone)[0])
        assert not standardised[..., alone.shape[3] :].any()
        torch.testing.assert_close(logits, model(alone).logits[0])


def test_a_padded_crop_is_turned_within_its_own_width(model):
    crops = [draw_word(text) for text in TEXTS]
    images = model.preprocess(crops)
    turned = model.preprocess(crop.rotate(180) for crop in crops)
    torch.testing.assert_close(
        turn_over(images, model.crop_widths(images)), turned, rtol=0, atol=1.01 / 127.5
    )


def test_the_rectifier_moves_a_line_by_as_many_pixels_as_a_word(model):
    torch.nn.init.zeros_(model.msfn.head.weight)
    torch.nn.init.ones_(model.msfn.head.bias)
    word, line = (model.offsets(torch.randn(1, 1, 16, width)) for width in (32, 320))
    assert line.shape[3] > 10 * word.shape[3]
    torch.testing.assert_close(line[0, :, 0, 0] * torch.tensor([10, 1]), word[0, :, 0, 0])


def test_the_widths_are_saved_and_checked(model, tmp_path):
    model.save(tmp_path / "lines.safetensors")
    loaded = fastmsf.load(tmp_path / "lines.safetensors")
    assert loaded.preprocessing == model.preprocessing and loaded.config == model.config
    with pytest.raises(ValueError, match="32 to 1024 wide, but got 2000"):
        loaded(torch.zeros(1, 1, 16, 2000))
