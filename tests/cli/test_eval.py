import csv
import json
import subprocess
import sys
from html.parser import HTMLParser
from importlib import import_module

import pytest
from typer.testing import CliRunner

import fastmsf
from fastmsf.cli import app
from tests.data.samples import write_list
from tests.evaluation.scripted import ScriptedModel
from tests.samples import write_words


@pytest.fixture
def run(monkeypatch):
    def run(texts, *arguments):
        monkeypatch.setattr(
            import_module("fastmsf.cli.eval"), "open_model", lambda *_, **__: ScriptedModel(texts)
        )
        return CliRunner().invoke(
            app, ["eval", "--protocol", "36", *map(str, arguments)], catch_exceptions=False
        )

    return run


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_json_has_a_line_a_set_and_the_table_has_both_means(tmp_path, run):
    write_list(tmp_path / "a", ["one", "four"])
    write_list(tmp_path / "[b]", ["one"])
    result = run(["ONE", "for"], tmp_path, "--json")
    common = {"protocol": "36", "left_out": 0}
    assert [json.loads(line) for line in result.stdout.splitlines()] == [
        {
            "name": "[b]",
            "samples": 1,
            "accuracy": 100,
            "one_minus_ned": 1,
            "character_error_rate": 0,
            "accuracy_36": 100,
            **common,
        },
        {
            "name": "a",
            "samples": 2,
            "accuracy": 50,
            "one_minus_ned": 0.875,
            "character_error_rate": 100 / 7,
            "accuracy_36": 50,
            **common,
        },
    ]
    assert result.exit_code == 0 and "Protocol 36" in result.stderr
    table = " ".join(run(["ONE", "for"], tmp_path).stdout.split())
    assert "[b] 36 1 0 100.00 0.00 1.0000" in table
    assert "Weighted mean 3 0 66.67 10.00 0.9167 Plain mean 75.00 7.14 0.9375 Protocol 36" in table


def test_missing_pictures_get_a_hint_when_none_is_found(tmp_path, run):
    (write_list(tmp_path, ["one", "two"]) / "images/0.png").unlink()
    assert "--root" not in run(["one", "two"], tmp_path).stderr
    (tmp_path / "images/1.png").unlink()
    assert "--root" in run([], tmp_path).stderr


def test_an_unreadable_image_is_named_and_sets_the_status(tmp_path, run):
    (write_list(tmp_path, ["one"]) / "images/0.png").write_bytes(b"torn")
    result = run([], tmp_path, "--json", "--report", tmp_path / "out.html")
    assert result.exit_code == 1 and "0.png: not an image" in result.stderr
    assert json.loads(result.stdout)["accuracy"] is None
    assert "0.png: not an image" in (tmp_path / "out.html").read_text(encoding="utf-8")


def test_labels_stay_text_in_the_per_sample_file(tmp_path, run):
    write_list(tmp_path, ["=1+1", "é,x", "!"])
    for name in ("out.csv", "out.jsonl"):
        run(["@SUM(1)", "ex"], tmp_path, "--per-sample", tmp_path / name)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [(row["label"], row["text"], row["correct"]) for row in rows[:2]] == [
        ("'=1+1", "'@SUM(1)", "0"),
        ("é,x", "ex", "1"),
    ]
    assert "none of the 36 symbols" in rows[2]["left_out"]
    assert json.loads((tmp_path / "out.jsonl").read_bytes().splitlines()[0])["label"] == "=1+1"


def test_the_report_is_self_contained_and_labels_stay_text(tmp_path, run):
    words = write_list(tmp_path / '"><i>', ["right", "<script>x</script>", "bell", "bill"])
    run(["right", "<b>&amp;", "be11", "bi1l"], words, "--report", tmp_path / "out.html")
    page = Page((tmp_path / "out.html").read_text(encoding="utf-8"))
    assert not {"script", "b", "i", "link"} & {tag for tag, _ in page.tags}
    assert [attributes["src"][:11] for tag, attributes in page.tags if tag == "img"] == ["data:image/"] * 3
    assert {"<script>x</script>", "<b>&amp;", '"><i>'} < set(page.texts)
    text = " ".join(" ".join(page.texts).split())
    assert "Label Read as Times l 1 3" in text
    assert "Length Samples Accuracy % 4 2 0.0 5 1 100.0" in text
    assert "0.99 to 1.00 1 100.0 25.0 100.0 0.50 to 0.70 1 0.0 50.0 50.0" in text


@pytest.mark.parametrize("option", ["--report", "--per-sample"])
def test_the_labels_are_never_written_over(tmp_path, run, option):
    labels = write_list(tmp_path, ["one"]) / "gt.txt"
    with pytest.raises(ValueError, match="in use"):
        run(["one"], tmp_path, option, labels)
    assert labels.read_text() == "images/0.png\tone\n"


@pytest.mark.parametrize(
    ("option", "name"),
    [("--report", "a.html"), *(("--per-sample", f"a.{end}") for end in ("csv", "tsv", "jsonl"))],
)
def test_only_an_earlier_result_is_replaced_unasked(tmp_path, run, option, name):
    words, output = write_list(tmp_path / "words", ["one"]), tmp_path / name
    output.write_text("path,label\na.png,mine\n")
    with pytest.raises(FileExistsError, match="--overwrite"):
        run(["first"], words, option, output)
    assert "mine" in output.read_text()
    run(["first"], words, option, output, "--overwrite")
    run(["second"], words, option, output)
    assert "second" in output.read_text(encoding="utf-8")


def test_a_checkpoint_is_scored_with_the_decoding_options(tmp_path):
    model = fastmsf.MSFARN(size="tiny")
    model.save(tmp_path / "model.safetensors")
    words = write_list(tmp_path / "words", ["777"])
    options = ["--model", tmp_path / "model.safetensors", "--allowlist", "7", "--decoder", "ctc"]
    CliRunner().invoke(app, list(map(str, ["eval", words, *options, "--per-sample", tmp_path / "out.jsonl"])))
    (expected,) = model.read(words / "images/0.png", allowlist="7", decoder="ctc")
    record = json.loads((tmp_path / "out.jsonl").read_text())
    assert (record["text"], record["confidence"]) == (expected.text, round(expected.confidence, 6))


def test_a_named_model_is_scored_with_a_pattern_and_without_torch(tmp_path):
    words = write_words(tmp_path, ["HOTEL", "2049"])
    script = f"""
import sys
sys.modules["torch"] = None
import fastmsf, fastmsf.cli
print(fastmsf.evaluation.evaluate("bundled", {str(words)!r}, second_look=False).total.correct)
fastmsf.cli.main()
"""
    arguments = [
        "eval",
        words,
        "--json",
        "--device",
        "cpu",
        "--pattern",
        "[0-9]+",
        "--report",
        words / "r.html",
    ]
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    free, record = map(json.loads, done.stdout.splitlines())
    assert (free, record["accuracy"], record["protocol"]) == (2, 50, "model")
