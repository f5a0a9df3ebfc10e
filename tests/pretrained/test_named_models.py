"""What the named models can read."""

import hashlib
from pathlib import Path

import pytest
from PIL import ImageOps

import fastmsf
from bench import accuracy
from fastmsf.charset import LATIN
from fastmsf.evaluation import evaluate
from fastmsf.pretrained import NAMES, checkpoint_path, onnx_path

from ..samples import draw_word

LINE = "Total: $12.50 on 21/03/2018, card 4655382641012400"


@pytest.fixture(scope="module")
def reader():
    return fastmsf.Reader("bundled")


def test_the_files_fit_in_a_small_wheel():
    assert (
        sum(Path(path(name)).stat().st_size for name in NAMES for path in (checkpoint_path, onnx_path)) < 24e6
    )


def test_the_bundled_model_knows_latin_and_still_takes_batches_of_32_by_100():
    model = fastmsf.load()
    images = model.preprocess(draw_word("HOTEL"))
    assert model.charset == LATIN and images.shape == (1, 1, 32, 100)
    assert model.decode(model(images).logits) == ["HOTEL"]


def test_it_reads_a_line_with_its_spaces_and_signs(reader):
    (reading,) = reader.read(draw_word(LINE))
    assert (reading.text, reading.truncated) == (LINE, False)


def test_it_flags_a_line_that_is_too_long(reader):
    (reading,) = reader.read(draw_word(" ".join([LINE] * 9)))
    assert reading.truncated and reading.text.startswith("Total: $12.50")


def test_it_turns_a_crop_over_only_if_it_is_upside_down(reader):
    readings = reader.read([draw_word("MARKET"), draw_word("MARKET").rotate(180)])
    assert [(each.text, each.turned) for each in readings] == [("MARKET", 0), ("MARKET", 180)]


def test_blank_ground_holds_no_text(reader):
    wide = ImageOps.expand(draw_word("Station"), (0, 0, 400, 0), "ivory")
    assert [each.text for each in reader.read([wide, wide.crop((200, 0, 400, 30))])] == ["Station", ""]


def test_it_reads_most_real_receipt_lines_exactly_with_their_spaces(reader, real_data):
    receipts = fastmsf.WordDataset(real_data / "lines/receipts")
    lines = [(image, label) for image, label in map(receipts.__getitem__, range(100)) if " " in label]
    readings = reader.read([image for image, _ in lines])
    assert (
        sum(each.text.upper() == label for each, (_, label) in zip(readings, lines, strict=True))
        > len(lines) / 2
    )


@pytest.mark.parametrize("name", NAMES)
def test_the_saved_accuracy_is_that_of_the_shipped_weights(name):
    assert (
        accuracy.saved()[name]["sha256"]
        == hashlib.sha256(Path(checkpoint_path(name)).read_bytes()).hexdigest()
    )


@pytest.mark.parametrize("name", NAMES)
def test_real_words_are_read_within_two_points_of_the_model_card(name, real_data):
    wanted = accuracy.saved()[name]["words"][accuracy.DEFAULT_WAY]
    for score in evaluate(name, real_data / "test", protocol=36).sets:
        assert score.tally.accuracy > wanted[score.name] - 2, score.name


def test_real_lines_are_read_within_two_points_of_the_model_card(reader, real_data):
    wanted = accuracy.saved()["bundled"]["characters"]
    for score in evaluate(reader, real_data / "lines", protocol="lines").sets:
        assert 100 - score.tally.character_error_rate > wanted[score.name] - 2, score.name
