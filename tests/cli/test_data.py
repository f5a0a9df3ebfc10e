import json
import subprocess
import sys

import pytest
from PIL import Image
from typer.testing import CliRunner

from fastmsf.cli import app, main
from fastmsf.data import WordDataset
from tests.data.samples import contents, grey_png, write_list


def run(*arguments):
    return CliRunner().invoke(app, ["data", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def words(tmp_path):
    folder = write_list(tmp_path / "words", ["ab", "gone", "", "[b]\x1b", "a"])
    (folder / "images/1.png").unlink()
    return folder


def test_check_describes_the_set_and_names_what_is_unusable(words, tmp_path):
    result = run("check", words, "--sheet", tmp_path / "sheet.png")
    assert result.exit_code == 1
    for text in ("5 samples, 3 usable", "1.png: no such file", "empty label", r"\x1b[]abegno", "24 to 24"):
        assert text in result.stdout
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert [sheet.getpixel((20 + 184 * cell, 40))[0] for cell in range(3)] == [0, 3, 4]


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif", "gif"])
def test_a_sheet_replaces_only_an_earlier_sheet(words, tmp_path, suffix):
    with pytest.raises(ValueError, match="in use"):
        run("check", words, "--sheet", words / "images/0.png", "--overwrite")
    sheet = tmp_path / f"sheet.{suffix}"
    sheet.write_bytes(grey_png(7))
    with pytest.raises(FileExistsError, match="--overwrite"):
        run("check", words, "--sheet", sheet)
    assert (sheet.read_bytes(), (words / "images/0.png").read_bytes()) == (grey_png(7), grey_png(0))
    run("check", words, "--sheet", sheet, "--overwrite")
    first = sheet.read_bytes()
    run("check", words, words, "--sheet", sheet)
    assert grey_png(7) != first != sheet.read_bytes()


def test_check_against_a_charset(words):
    record = json.loads(run("check", words, "--json", "--charset", "ab", "--max-length", 1).stdout)
    assert (record["usable"], record["length"]) == (1, {"min": 0, "median": 2, "max": 4})
    assert [sample["sample"] for sample in record["unusable"]] == [0, 1, 2, 3]


def test_check_needs_no_torch(tmp_path):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "fastmsf",
        "data",
        "check",
        write_list(tmp_path, ["a"]),
    ]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "lmdb" in imported and "torch" not in imported


def test_convert_keeps_the_bytes_and_says_what_it_left_out(words, tmp_path):
    out = tmp_path / "out.lmdb"
    result = run("convert", words, out)
    assert "3 of 5" in result.stdout and "1.png: no such file" in result.stderr
    assert contents(WordDataset(out)) == [(0, "ab"), (3, "[b]\x1b"), (4, "a")]
    assert WordDataset(out).picture(1) == grey_png(3)
    with pytest.raises(FileExistsError, match="--overwrite"):
        run("convert", words, out)
    run("convert", words, out, out, "--overwrite")
    assert len(WordDataset(out)) == 6


def test_escape_codes_in_folder_names_never_reach_the_terminal(tmp_path, monkeypatch, capsys):
    folder = write_list(tmp_path / "a\x1b[2J", ["a"])
    (folder / "old.txt").write_text("a.png\tA")
    for arguments in (["check", folder], ["convert", folder, folder / "out"], ["check", folder / "none"]):
        monkeypatch.setattr(sys, "argv", ["fastmsf", "data", *map(str, arguments)])
        with pytest.raises(SystemExit):
            main()
        shown = "".join(capsys.readouterr())
        assert r"a\x1b[2J" in shown and "\x1b[2J" not in shown
