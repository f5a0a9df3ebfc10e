import re
from random import Random

import numpy as np
import pytest

from fastmsf.data.synth import SyntheticWords, displays
from fastmsf.data.synth.kinds import SHARES
from fastmsf.images import Preprocessing

ASCII = [chr(code) for code in range(32, 127)]


def only(kind, **options):
    return SyntheticWords(ASCII, kinds=dict.fromkeys(SHARES, 0) | {kind: 1}, max_length=200, **options)


@pytest.mark.parametrize("width", [100, 400])
@pytest.mark.parametrize("kind", SHARES)
def test_every_kind_gives_tidy_labels(kind, width):
    _, labels = only(kind).batch(0, 24, (16, width // 2), any_width=True)
    assert all(label == " ".join(label.split()) and bool(label) == (kind != "blank") for label in labels)


def test_documents_hold_what_receipts_and_forms_do():
    text = "\n".join(only("print").batch(0, 300, (8, 100), any_width=True)[1])
    for pattern in (
        r"\$\d+\.\d\d",
        r"\d,\d\d\b",
        r"\d\d/\d\d/\d{4}",
        r"www\.\w+",
        r"\w@\w",
        r"\d{18}",
        r"\d \w+ St",
        r'\w([,?]"|"[,.])',
    ):
        assert re.search(pattern, text), pattern


def test_with_any_width_the_text_is_as_long_as_the_crop():
    source = SyntheticWords(ASCII, max_length=200)
    lengths = [
        np.median([*map(len, source.batch(0, 40, (8, width), any_width=True)[1])]) for width in (50, 200)
    ]
    assert 13 < lengths[0] < 22 and 55 < lengths[1] < 85


def test_widths_that_no_label_could_fill_are_not_drawn():
    preprocessing = Preprocessing((32, 100), 1, any_width=True)
    shares = SyntheticWords(max_length=25).width_shares(preprocessing)
    assert list(shares) == [100, 144, 200, 280] and sum(shares.values()) == pytest.approx(1)


def test_a_point_is_drawn_and_every_digit_looks_different():
    def ink(text):
        return displays.segment_line(text, Random(3)).ink

    assert ink("62.").sum() > ink("62").sum()
    assert len({ink(f"8{digit}").tobytes() for digit in range(10)}) == 10
    digits = [form.tobytes() for digit in "0123456789" for form in displays.DOTS[digit]]
    assert len(set(digits)) == len(digits)


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ({"poster": 1}, "one of sign, print"),
        ({"sign": -1}, "zero or more"),
        (dict.fromkeys(SHARES, 0), "every kind"),
    ],
)
def test_bad_kinds_are_refused(kinds, message):
    with pytest.raises(ValueError, match=message):
        SyntheticWords(kinds=kinds)


def test_an_ascii_font_serves_the_latin_charset():
    with pytest.warns(UserWarning, match="cannot draw"):
        assert all(SyntheticWords("latin").batch(0, 8)[1])
