import os
import signal

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from fastmsf.cli import app
from fastmsf.data import WordDataset
from fastmsf.data.synth import SyntheticWords, saving
from fastmsf.data.synth.saving import BATCH_SIZE, write_folder


def run(*arguments):
    return CliRunner().invoke(app, ["synth", *map(str, arguments)], catch_exceptions=False)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("name", "marker"), [("words", "gt.txt"), ("words.lmdb", "data.mdb")])
def test_the_written_set_reads_back_as_it_was_drawn(tmp_path, name, marker):
    result = run(
        tmp_path / name, "-n", 130, "--seed", 3, "--image-size", "16x48", "--sheet", tmp_path / "s.png"
    )
    assert result.exit_code == 0
    assert (tmp_path / name / marker).exists()
    pixels, labels = SyntheticWords(seed=3).batch(0, BATCH_SIZE, (16, 48), 3)
    dataset = WordDataset(tmp_path / name)
    assert len(dataset) == 130
    assert list(dataset.labels())[:BATCH_SIZE] == labels
    assert np.array_equal(dataset[7][0], pixels[7].permute(1, 2, 0))
    with Image.open(tmp_path / "s.png") as sheet:
        assert sheet.height > 500


def test_nothing_is_replaced_unasked_and_other_files_survive(tmp_path):
    run(tmp_path, "-n", 3, "--grey")
    (tmp_path / "images/mine.png").write_bytes(b"mine")
    before = files(tmp_path)
    with pytest.raises(FileExistsError, match="--overwrite"):
        run(tmp_path, "-n", 2)
    with pytest.raises(FileExistsError, match="--overwrite"):
        run("--sheet", tmp_path / "images/mine.png")
    assert files(tmp_path) == before
    run(tmp_path, "-n", 2, "--grey", "--overwrite")
    assert len(WordDataset(tmp_path)) == 2
    assert (tmp_path / "images/mine.png").read_bytes() == b"mine"


def test_an_interrupted_run_changes_nothing(tmp_path):
    def interrupted():
        yield b"new", "new"
        raise KeyboardInterrupt

    write_folder(tmp_path / "old", [(b"old", "old")])
    before = files(tmp_path)
    for name in ("old", "new"):
        with pytest.raises(KeyboardInterrupt):
            write_folder(tmp_path / name, interrupted(), overwrite=True)
    assert files(tmp_path) == before
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("name", ["words", "words.lmdb"])
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_run_leaves_nothing_and_a_killed_one_nothing_hidden(tmp_path, monkeypatch, name, stop):
    def stopped(*_):
        yield b"image", "label"
        assert not list(tmp_path.rglob(".*"))
        assert callable(signal.getsignal(stop))
        os.kill(os.getpid(), stop)
        yield b"image", "label"

    monkeypatch.setattr(saving, "encoded_samples", stopped)
    before = signal.signal(stop, signal.SIG_DFL)
    try:
        assert run(tmp_path / name).exit_code == 128 + stop
    finally:
        signal.signal(stop, before)
    assert not list(tmp_path.iterdir())


def test_one_large_picture_is_drawn_alone():
    class Source:
        def batch(self, index, count, *shape):
            raise LookupError(count)

    with pytest.raises(LookupError, match=r"^1$"):
        next(saving.encoded_samples(Source(), 1, (512, 8192), 3))


def test_words_left_out_are_reported(tmp_path):
    (tmp_path / "list.txt").write_text("12\nabc\n")
    result = run(tmp_path / "out", "-n", 4, "--words", tmp_path / "list.txt", "--charset", "12", "--verbatim")
    assert "left out 1 listed words, such as 'abc'" in result.stderr
    assert list(WordDataset(tmp_path / "out").labels()) == ["12"] * 4


@pytest.mark.parametrize(("size", "message"), [("32", "height x width"), ("2x100", "pixels high")])
def test_a_bad_size_is_refused_and_nothing_is_written(tmp_path, size, message):
    with pytest.raises(ValueError, match=message):
        run(tmp_path / "out", "--image-size", size)
    assert not list(tmp_path.iterdir())
