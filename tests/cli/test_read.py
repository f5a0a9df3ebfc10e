"""The options of `fastmsf read`."""

import json

import numpy as np
import pytest
from PIL import Image

import fastmsf
from fastmsf.reading import photos

from ..samples import draw_word
from .test_commands import command  # noqa: F401

# ruff: noqa: F811 (the fixture is imported)


@pytest.fixture
def photo(tmp_path, monkeypatch):
    """`photo.png`, with a default detector that knows where its two words are."""
    image = Image.fromarray(np.random.default_rng(0).integers(90, 160, (300, 400, 3), np.uint8))
    boxes = []
    for word, place in (("2049", (220, 200)), ("HOTEL", (30, 40))):
        image.paste(crop := draw_word(word), place)
        boxes.append((*place, place[0] + crop.width, place[1] + crop.height))
    image.save(tmp_path / "photo.png")
    monkeypatch.setattr(photos, "default_detector", lambda: lambda image: boxes)


def test_version(command):
    assert command("--version")[:2] == (0, f"fastmsf {fastmsf.__version__}\n")


def test_a_pattern_and_alternatives(command):
    status, out, _ = command("read", "words/images/2.png", "--pattern", r"\d{4}", "--top", "3")
    _, *cells = out.rstrip().split("\t")
    assert (status, cells[0], len(set(cells[::2]))) == (0, "2049", 3)
    assert all(len(text) == 4 and text.isdigit() for text in cells[::2])
    assert sum(map(float, cells[1::2])) <= 1.01


def test_min_confidence_leaves_out_junk(command, tmp_path):
    arguments = ["read", "words/images/0.png", "words/images/2.png", "--allowlist", "0123456789", "--json"]
    assert len(command(*arguments)[1].splitlines()) == 2
    (kept,) = map(json.loads, command(*arguments, "--min-confidence", "0.3")[1].splitlines())
    assert (kept["text"], kept["index"]) == ("2049", 1)
    assert "from 0 to 1" in command(*arguments, "--min-confidence", "30")[2]


def test_detect_gives_polygons_in_reading_order_and_draws_them(command, photo):
    status, out, remarks = command("read", "photo.png", "--detect", "--json", "--show", "shown.png")
    rows = list(map(json.loads, out.splitlines()))
    assert (status, remarks, [row["text"] for row in rows]) == (0, "", ["HOTEL", "2049"])
    assert [30, 40] in rows[0]["polygon"]
    assert Image.open("shown.png").width >= 400
    status, out, remarks = command("read", "absent.png", "photo.png", "--detect")
    assert (status, len(out.splitlines()), "absent.png" in remarks) == (1, 2, True)


def test_a_whole_photo_gets_a_hint_and_a_crop_does_not(command, photo):
    assert "--detect" in command("read", "photo.png")[2]
    assert command("read", "words")[2] == ""


def test_show_replaces_only_its_own_picture(command, tmp_path):
    crop = tmp_path / "words/images/0.png"
    before = crop.read_bytes()
    status, _, remarks = command("read", "--show", "words/images/0.png", "words/images/1.png")
    assert (status, "--overwrite" in remarks, crop.read_bytes()) == (2, True, before)
    assert command("read", "--show", "words/images/0.png", "words/images/1.png", "--overwrite")[0] == 0
    assert crop.read_bytes() != before


def test_export_keeps_a_file_that_it_did_not_write(command, tmp_path):
    (tmp_path / "theirs.onnx").write_bytes(b"another tool's model")
    status, _, remarks = command("export", "theirs.onnx")
    assert (status, "--overwrite" in remarks) == (2, True)
