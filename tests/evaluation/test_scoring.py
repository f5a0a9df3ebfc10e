import pytest

import fastmsf
from fastmsf.charset import ALPHANUMERIC, LATIN, PRINTABLE
from fastmsf.evaluation import PROTOCOLS, Tally, evaluate, run
from tests.data.samples import write_list

from .scripted import ScriptedModel


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("36", "cafeno1"),
        ("62", "CafeNo1"),
        ("94", "Cafe,No1!"),
        ("exact", "Café, №1!"),
        ("exact-caseless", "café, №1!"),
        ("lines", "café, №1!"),
        ("codes", "café1"),
    ],
)
def test_protocols_normalise(name, truth):
    assert PROTOCOLS[name].truth("Café, №1!") == truth


def test_lines_and_codes():
    assert PROTOCOLS["lines"].normalise(" A  b ") == "a b"
    assert PROTOCOLS["codes"].normalise("AO-01") == "a001"


def test_length_is_judged_after_spaces_go_and_before_punctuation_does():
    assert PROTOCOLS["36"].truth("a " * 25) == "a" * 25
    with pytest.raises(ValueError, match="over 25"):
        PROTOCOLS["36"].truth("a" * 25 + "!")


@pytest.mark.parametrize(
    ("charset", "label", "text", "correct"),
    [
        (LATIN, "12.50", "1250", 0),
        (LATIN, "5", "-5", 0),
        (LATIN, "12 50", "1250", 0),
        (LATIN, "Café", "Cafe", 0),
        (LATIN, "Hotel", "HOTEL", 0),
        (LATIN, "l'été  - 5\xa0€", "l’été – 5 € ", 1),
        (LATIN, "a long line " * 9 + "ends", "a long line " * 9 + "ends", 1),
        (PRINTABLE, "Café Rouge", "CafeRouge", 1),
        (PRINTABLE, "дом 1", "1", 0),
        (ALPHANUMERIC, "Hello!", "hello", 1),
        (ALPHANUMERIC, "!!!", "", 0),
        (ALPHANUMERIC, "অঞ্চল", "", 0),
        ("абв", "Аб", "аб", 1),
    ],
)
def test_the_default_counts_what_the_model_can_write_and_drops_nothing(
    tmp_path, charset, label, text, correct
):
    total = evaluate(ScriptedModel([text], charset), write_list(tmp_path, [label])).total
    assert (total.samples, total.correct) == (1, correct)


def test_the_papers_figure_and_the_error_rate_stand_beside_it(tmp_path):
    words = write_list(tmp_path, ["12.50", "5", "€", "a" * 30])
    model = ScriptedModel(["1250", "-5", "E", "a" * 30])
    result = evaluate(model, words)
    assert result.total_36 == evaluate(model, words, protocol=36).total
    assert result.total.character_error_rate == pytest.approx(100 * 3 / 37)
    assert result.table()[1][2:] == ("4", "0", "25.00", "8.11", "0.5750", "100.00 of 2")
    assert "cannot write '€'" in result.notes()[1]


def test_scores_means_and_what_is_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_SAMPLES_AT_ONCE", 2)
    write_list(tmp_path / "a", ["Hello!", "cat", "!!!", "gone", "dog"])
    write_list(tmp_path / "b", ["hello"])
    (tmp_path / "a/images/3.png").unlink()
    model, seen = ScriptedModel(["HELLO", "cart", "", "", ""]), []
    result = evaluate(model, tmp_path, protocol=36, on_sample=seen.append)
    assert [score.tally for score in result.sets] == [Tally(3, 1, 1.25, 4, 11), Tally(1, 1, 0, 0, 5)]
    assert (result.total.accuracy, result.total.one_minus_ned) == (50, 1 - 1.25 / 4)
    assert result.plain_mean == pytest.approx(((100 / 3 + 100) / 2, (2 - 1.25 / 3) / 2))
    assert [sample.reason for sample in result.skipped] == [
        "label has none of the 36 symbols",
        "missing image",
    ]
    assert [sample.sample for sample in seen] == list(range(6))
    shards = [evaluate(model, tmp_path, protocol=36, indices=range(rank, 6, 2)) for rank in (0, 1)]
    assert shards[0] + shards[1] == result
    assert evaluate(model, tmp_path, protocol=62).total.correct == 0


def test_lexicons(tmp_path):
    words = write_list(tmp_path / "words", ["Door", "floor", "the"])
    model = ScriptedModel(["dooor", "flour", "thy"])

    def texts(lexicon):
        seen = []
        result = evaluate(model, words, protocol=36, lexicon=lexicon, on_sample=seen.append)
        return [sample.text for sample in seen], result.total.correct, result.sets[0].outside_lexicon

    assert evaluate(model, words).total.correct == 0
    assert texts("full") == (["Door", "floor", "the"], 3, 0)
    assert texts(["DOOR", "FLOUR", "THE"]) == (["DOOR", "FLOUR", "THE"], 2, 1)
    file = tmp_path / "lexicon.txt"
    file.write_bytes("\ufeffDOOR\r\n\r\nFLOOR \r\nTHE".encode())
    assert texts(file) == (["DOOR", "FLOOR", "THE"], 3, 0)
    file.write_text("images/2.png\tTHE,DOOR\nimages\\0.png\tTHE, DOOR\nimages/1.png\tFLOOR,FLOUR\n")
    assert texts(file) == (["DOOR", "FLOUR", "THE"], 2, 0)
    with pytest.raises(ValueError, match="that set alone"):
        evaluate(model, [words, write_list(tmp_path / "more", ["a"])], lexicon=file)
    file.write_text("images/0.png\tDOOR\n")
    with pytest.raises(ValueError, match=r"no list for .*1\.png"):
        texts(file)
    with pytest.raises(ValueError, match="no word"):
        texts(["!"])


def test_a_real_model_chooses_a_word_whose_punctuation_it_lacks(tmp_path):
    model = fastmsf.MSFARN(size="tiny")
    assert evaluate(model, write_list(tmp_path, ["Don't"]), lexicon="full").total.correct == 1
