"""The ONNX Runtime engine, on the shipped files and on one from the first release."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import fastmsf
from fastmsf import pretrained
from fastmsf.engines.onnx_runtime import OnnxEngine
from fastmsf.export.shipped import checkpoint_digest

from ..samples import WORDS, draw_word, write_words

# An untrained model of a few hundred weights, with the charset "abcd" and crops of 16×32.
FIRST_RELEASE = Path(__file__).with_name("written_by_0.1.0.onnx")
PICTURES = [draw_word(word) for word in WORDS]


def texts(readings):
    return [each.text for each in readings]


@pytest.mark.parametrize("name", pretrained.NAMES)
def test_the_shipped_file_matches_the_shipped_weights(name):
    reader, model = fastmsf.Reader(name), fastmsf.load(name)
    assert isinstance(reader.engine, OnnxEngine)
    assert reader.engine.metadata["checkpoint_sha256"] == checkpoint_digest(name), "run make shipped"
    ours, wanted = (each.read(PICTURES, second_look=False) for each in (reader, model))
    sure = [place for place, reading in enumerate(wanted) if reading.confidence > 0.6]
    assert len(sure) >= len(WORDS) / 2
    for place in sure:
        assert ours[place].text == wanted[place].text
        assert ours[place].confidence == pytest.approx(wanted[place].confidence, abs=0.1)  # it may be int8


@pytest.mark.parametrize(
    "options",
    [
        {"decoder": "ctc"},
        {"decoder": "greedy"},
        {"decoder": "both", "allowlist": "0123456789"},
        {"lexicon": ["motel", "hotel", "2019", "2049"]},
        {"pattern": "[A-Z]+|[0-9]+", "top": 2},
    ],
    ids=lambda options: next(iter(options)),
)
def test_both_engines_take_every_option(options):
    pictures = [PICTURES[2]] if "allowlist" in options else [PICTURES[0], PICTURES[2]]
    ours, wanted = (fastmsf.Reader(model, **options).read(pictures) for model in ("bundled", fastmsf.load()))
    assert texts(ours) == texts(wanted)
    assert texts(ours)[-1] == "2049"


def test_a_reading_does_not_depend_on_its_batch_mates():
    reader, pictures = fastmsf.Reader(), [*PICTURES, draw_word("a line of several words")]
    for picture, batched in zip(pictures, reader.read(pictures), strict=True):
        (alone,) = reader.read(picture)
        assert (alone.text, alone.confidence) == (batched.text, pytest.approx(batched.confidence, abs=0.01))


def test_a_file_from_the_first_release_still_reads():
    reader, session = (
        fastmsf.Reader(FIRST_RELEASE, second_look=False),
        onnxruntime.InferenceSession(FIRST_RELEASE),
    )
    pixels = np.random.default_rng(0).integers(0, 256, (5, 1, 16, 32), np.uint8)
    ids, confidences = session.run(None, {"images": pixels.astype(np.float32) / 127.5 - 1})
    readings = reader.read(pixels)
    assert texts(readings) == ["".join("abcd"[index - 1] for index in word if index) for word in ids]
    assert all(texts(readings))
    assert [each.confidence for each in readings] == pytest.approx(confidences.prod(1), rel=1e-4)
    assert len(reader.read(pixels, second_look=True)) == 5
    for options in (
        {"pattern": "a+"},
        {"top": 2},
        {"lexicon": ["a"]},
        {"allowlist": "a"},
        {"decoder": "ctc"},
    ):
        with pytest.raises(ValueError, match="export the model again"):
            reader.with_options(**options)


def test_other_files_are_refused_by_name(tmp_path):
    foreign = onnx.load(FIRST_RELEASE)
    del foreign.metadata_props[:]
    onnx.save(foreign, tmp_path / "foreign.onnx")
    (tmp_path / "cut.onnx").write_bytes(FIRST_RELEASE.read_bytes()[:20_000])
    for name, cause in (("foreign", "was not exported by fastmsf"), ("cut", "is damaged")):
        with pytest.raises(ValueError, match=f"{name}.onnx {cause}"):
            fastmsf.Reader(tmp_path / f"{name}.onnx")
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        fastmsf.Reader(tmp_path / "absent.onnx")
    with pytest.raises(ValueError, match="runs on the CPU"):
        fastmsf.Reader(FIRST_RELEASE, device="cuda")


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["read", "images/2.png", "--device", "cpu", "--pattern", r"\d+", "--top", "2"], "\t2049\t"),
        (["eval", ".", "--model", pretrained.onnx_path("bundled"), "--json"], '"samples": 8'),
    ],
    ids=["read", "eval"],
)
def test_commands_never_import_torch(tmp_path, arguments, shown):
    write_words(tmp_path)
    script = "import sys; sys.modules['torch'] = None; from fastmsf.cli import main; main()"
    command = [sys.executable, "-c", script, arguments[0], tmp_path / arguments[1], *arguments[2:]]
    assert shown in subprocess.check_output(command, text=True)


def test_the_engines_agree_on_real_crops_that_the_model_is_sure_of(real_data):
    """int8 moves only near ties. tests/export compares a float32 file on unsure crops too."""
    crops = fastmsf.WordDataset([real_data / "train", real_data / "lines"])
    paths = [crops.name(index) for index in range(0, len(crops), 25)]
    pairs = zip(fastmsf.Reader().read(paths), fastmsf.load().read(paths), strict=True)
    same = [ours.text == wanted.text for ours, wanted in pairs if wanted.word_confidence > 0.5]
    assert len(same) > len(paths) / 3
    assert np.mean(same) >= 0.99
