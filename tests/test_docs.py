"""The manual's code runs, its links lead somewhere, and its tables are those of the saved results."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import ImageFont

import fastmsf
from bench import report

from .samples import draw_photo_of, write_words

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture
def workshop(tmp_path, monkeypatch):
    """A folder with `word.jpg`, `street.jpg` and the data set `words/`."""
    write_words(tmp_path / "words")
    fastmsf.WordDataset(tmp_path / "words")[0][0].save(tmp_path / "word.jpg")
    draw_photo_of({"HOTEL": (40, 30)}).save(tmp_path / "street.jpg")
    monkeypatch.chdir(tmp_path)


def python_in(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S))


@pytest.mark.parametrize("page", [*filter(python_in, PAGES)], ids=lambda page: page.name)
def test_code_runs(page, workshop):
    exec(compile(python_in(page), page.name, "exec"), {"__name__": "docs"})


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_benchmark_tables_match_the_saved_results():
    for page, text in report.pages().items():
        assert text == page.read_text(encoding="utf-8"), "run python -m bench.report"


def test_the_api_reference_matches_the_docstrings():
    page = runpy.run_path(str(ROOT / "docs/api.py"))["page"]()
    assert page == (ROOT / "docs/api.md").read_text(encoding="utf-8"), "run python docs/api.py"


def test_a_script_with_its_own_converter_loss_and_initialisation(workshop, capsys, recwarn):
    runpy.run_path(str(ROOT / "examples/own_script.py"))["main"]("words", 100)
    assert "8 of 8 words read rightly" in capsys.readouterr().out
    assert not [warning for warning in recwarn if "fastmsf" in warning.filename]


def test_the_example_loop(workshop, capsys):
    runpy.run_path(str(ROOT / "examples/train_loop.py"))["main"]("words", 2)
    assert "'HOTEL' reads as" in capsys.readouterr().out
    assert fastmsf.load("words.safetensors").charset == fastmsf.load().charset


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_gpu_train_runs_in_pieces(tmp_path):
    """The rehearsal of that target: its own recipe, with a stand-in for the fonts and words."""
    (tmp_path / "fonts").mkdir()
    (tmp_path / "fonts/font.ttf").write_bytes(ImageFont.load_default(10).font_bytes)
    (tmp_path / "words.txt").write_text("word\n")
    flags = (
        f"--fonts {tmp_path}/fonts --words {tmp_path}/words.txt --steps 2 --batch-size 2 --optimizer adamw"
    )
    command = ["make", "gpu-train", f"PYTHON={sys.executable}", f"RUN={tmp_path}/run", f"OUT={tmp_path}"]
    for pause, ending in (("--pause-after-minutes 1e-9", "Paused"), ("", "Finished")):
        done = subprocess.run(
            [*command, f"FLAGS={flags} {pause}"], cwd=ROOT, capture_output=True, text=True, check=True
        )
        assert ending in done.stderr
    assert (tmp_path / "bundled-gpu.safetensors").stat().st_size < 15_000_000
