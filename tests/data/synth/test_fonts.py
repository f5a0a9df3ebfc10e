import string
from random import Random

import pytest
from PIL import features

from fastmsf.data.synth import SyntheticWords
from fastmsf.data.synth.lettering import Typesetter
from fastmsf.data.synth.scripts import takes_marks
from tests.data.synth.made_fonts import plain_font, write_font

needs_raqm = pytest.mark.skipif(not features.check("raqm"), reason="Pillow has no Raqm here")
BEH, ALEF, BET = "\u0628", "\u05d0", "\u05d1"


def labels(source, count=200):
    return source.batch(0, count, (8, 32), 1)[1]


def set_line(source, text):
    return Typesetter(100, source.shaped, False).set_line(source.fonts[0], text, Random(0)).ink


def test_a_label_never_mixes_symbols_that_no_one_font_has(tmp_path):
    plain_font(tmp_path / "letters.ttf", "XYZ")
    (tmp_path / "deeper").mkdir()
    plain_font(tmp_path / "deeper/digits.TTF", "123")
    kinds = {
        (label.isalpha(), label.isdigit())
        for label in labels(SyntheticWords("XYZ123", kinds={"dots": 0}, fonts=tmp_path))
    }
    assert kinds == {(True, False), (False, True)}


def test_a_missing_symbol_is_named_and_a_blank_one_is_not_drawn(tmp_path):
    font = write_font(tmp_path / "a.ttf", {"X": 700, "Y": 700, "Z": 0})
    with pytest.warns(UserWarning, match=r"'Q' \(U\+0051\)"):
        source = SyntheticWords("XYZQ", kinds={"dots": 0}, fonts=font)
    assert set("".join(labels(source))) == {"X", "Y"}


def test_fonts_that_miss_most_of_the_charset_are_refused():
    with pytest.raises(ValueError, match=r"built-in font cannot draw 3 of .*U\+0995"):
        SyntheticWords("কখগ1")


@pytest.mark.parametrize(("ascender", "has_lower_case"), [(500, False), (750, True)])
def test_small_capitals_are_labelled_as_capitals(tmp_path, ascender, has_lower_case):
    heights = dict.fromkeys(string.ascii_uppercase, 700) | dict.fromkeys(string.ascii_lowercase, 500)
    font = write_font(tmp_path / "a.ttf", heights | dict.fromkeys("bdhkl", ascender))
    with pytest.warns(UserWarning, match="cannot draw"):
        source = SyntheticWords(string.ascii_letters + "!" * has_lower_case, fonts=font)
    assert any(symbol.islower() for label in labels(source) for symbol in label) == has_lower_case


def test_a_dingbat_font_draws_nothing(tmp_path):
    font = write_font(tmp_path / "a.ttf", {"a": 700, "b": 700}, names={"a": "a60", "b": "a61"})
    with pytest.raises(ValueError, match="cannot draw 2 of"):
        SyntheticWords("ab", fonts=font)


def test_bad_font_paths_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        SyntheticWords(fonts=tmp_path / "nowhere")
    with pytest.raises(ValueError, match="holds no fonts"):
        SyntheticWords(fonts=tmp_path)
    (tmp_path / "broken.ttf").write_bytes(b"not a font")
    with pytest.raises(ValueError, match=r"broken\.ttf is not a usable"):
        SyntheticWords(fonts=[tmp_path / "broken.ttf"])
    plain_font(tmp_path / "good.ttf", "12")
    with pytest.warns(UserWarning, match=r"broken\.ttf"):
        assert len(SyntheticWords("12", fonts=tmp_path).fonts) == 1


@needs_raqm
def test_hebrew_runs_right_to_left(tmp_path):
    font = write_font(tmp_path / "a.ttf", {ALEF: 800, BET: 400})
    ink = set_line(SyntheticWords(ALEF + BET, fonts=font), ALEF + BET)
    assert (ink[:, 5].sum() / 255, ink[:, -5].sum() / 255) == pytest.approx((40, 80), abs=2)


@needs_raqm
def test_arabic_takes_its_joined_forms(tmp_path):
    rules = "languagesystem arab dflt; feature init { sub uni0628 by initial; } init;"
    font = write_font(tmp_path / "a.ttf", {BEH: 400}, extra={"initial": 800}, features=rules)
    source = SyntheticWords(BEH, fonts=font)
    assert len(set_line(source, BEH)) == pytest.approx(40, abs=2)
    assert len(set_line(source, BEH * 2)) == pytest.approx(80, abs=2)


def test_a_joining_script_is_refused_if_the_font_has_no_rules_for_it(tmp_path):
    with pytest.raises(ValueError, match="shaping rules"):
        SyntheticWords(BEH, fonts=plain_font(tmp_path / "a.ttf", BEH))


def test_a_shaped_script_is_refused_without_raqm(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "check", lambda name: False)
    with pytest.raises(ValueError, match=r"U\+05D0.*FriBiDi"):
        SyntheticWords(ALEF, fonts=plain_font(tmp_path / "a.ttf", ALEF))


def test_marks_follow_indic_consonants_and_any_latin_letter():
    assert [takes_marks(symbol) for symbol in "কঅঋa1"] == [True, False, False, True, False]


def test_a_charset_of_thousands_is_used_widely(tmp_path):
    charset = "".join(map(chr, range(0x4E00, 0x4E00 + 7000)))
    source = SyntheticWords(charset, fonts=plain_font(tmp_path / "a.ttf", charset))
    assert len(set("".join(labels(source)))) > 500
