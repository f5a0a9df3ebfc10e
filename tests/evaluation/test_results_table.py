import runpy
import sys
from pathlib import Path

from bench import accuracy
from tests.samples import write_words

SCRIPT = Path(__file__).parents[2] / "examples/results_table.py"


def test_the_figures_are_saved_and_become_tables(tmp_path, monkeypatch):
    write_words(tmp_path / "test/signs", ["HOTEL", "Exit"])
    (tmp_path / "test/signs/gt.txt").write_text("images/0.png\thotel\nimages/1.png\tother\n")
    write_words(tmp_path / "codes/meters", ["2049"])
    (tmp_path / "codes/meters/gt.txt").write_text("images/0.png\t2-0-4-1\n")
    monkeypatch.setattr(accuracy, "RESULTS", tmp_path / "accuracy.json")
    monkeypatch.setattr(sys, "argv", ["results_table.py", str(tmp_path), "--save", "--quick"])
    monkeypatch.setitem(sys.modules, "rapidocr", None)
    runpy.run_path(str(SCRIPT), run_name="__main__")
    tables = accuracy.tables()
    assert "| fastmsf `bundled` | 50.0 | 50.0 |" in tables["accuracy_words"]
    assert "| fastmsf `bundled` | 75.0 | 75.0 |" in tables["accuracy_characters"]
