import re
from itertools import groupby, product

import numpy as np
import pytest

from fastmsf.charset import Tokenizer
from fastmsf.reading.patterns import Pattern, likeliest_texts, prepared_pattern

LATIN, ABC = Tokenizer("latin", 40), Tokenizer("abc", 9)
PLATE = "[A-Z]{3}[0-9]{4}"


def columns_of(*symbols, tokenizer=LATIN):
    """Each symbol for a column, then a blank. A dict gives several with their probabilities."""
    columns = np.full((2 * len(symbols), tokenizer.classes), 1e-6, np.float32)
    columns[1::2, 0] = 1
    for column, shown in zip(columns[::2], symbols, strict=True):
        for symbol, probability in (shown if isinstance(shown, dict) else {shown: 1}).items():
            column[tokenizer.ids[symbol]] = probability
    return np.log(columns)


def by_brute_force(columns, regex):
    best = {}
    for path in product(range(4), repeat=len(columns)):
        text = "".join(" abc"[number] for number, _ in groupby(path) if number)
        best[text] = max(best.get(text, -np.inf), columns[range(len(columns)), path].sum())
    return sorted((text for text in best if re.fullmatch(regex, text)), key=best.get, reverse=True)


@pytest.mark.parametrize("regex", [".*", "aa+b?", "(ab|c){2}", "[ab]{3}", "a|ab|abc", "a{4}"])
def test_the_search_finds_the_likeliest_matches_in_order(regex):
    for seed in range(3):
        columns = np.log(np.random.default_rng(seed).dirichlet([0.5] * 4, 5)).astype(np.float32)
        expected = by_brute_force(columns, regex)[:6]
        assert [match.text for match in Pattern(regex, ABC).search(columns, 6)] == expected
        if regex == ".*":
            assert [ABC.decode(ids) for ids in likeliest_texts(columns, 6)] == expected
            only = likeliest_texts(columns, 3, np.array([True, True, False, True]))
            assert [ABC.decode(ids) for ids in only] == by_brute_force(columns, "[ac]*")[:3]


@pytest.mark.parametrize(
    "regex",
    [
        *("^a+$", r"\Aa|b\Z", "(a*b)?", "(a+b){0,2}", "(a*)*b", "(ab){0}c", "(|a)b{,2}", "(a?){3}b{2,}"),
        *("[^a]+?c", "(?i)A(?-i:B)?c", r"(?x) a \w  # a comment", "(?P<name>[a-b-])(?:c|é)", "(a+|b)*c"),
    ],
)
def test_a_pattern_means_what_it_means_to_python(regex):
    pattern = Pattern(regex, Tokenizer("abcZ", 9))
    for text in ("".join(each) for length in range(6) for each in product("abc", repeat=length)):
        assert pattern.matches(text) == bool(re.fullmatch(regex, text)), text


@pytest.mark.parametrize(
    ("regex", "drawn", "text", "kept"),
    [
        (
            PLATE,
            ["A", "B", {"0": 0.9, "O": 0.1}, "1", {"Z": 0.99, "2": 0.01}, "3", "4"],
            "ABO1234",
            "ABO1234",
        ),
        (PLATE, ["A", "B", "C", {"-": 0.9, "1": 0.1}, "1", "2", "3", "4"], "ABC1234", "ABC1234"),
        (PLATE, "SP ABC·1234 BR", "ABC1234", "ABC1234"),
        (PLATE, "abÇ 1234", "ABC1234", "abÇ1234"),
        ("[A-Z]{3}-?[0-9]{4}", "ABC-1234", "ABC-1234", "ABC-1234"),
        ("[A-Z][a-z]+", "HOTEL", "Hotel", "HOTEL"),
        (r"\d+\.\d\d", [*"Tota", {"l": 0.9, "1": 0.1}, *": $12.50"], "12.50", "12.50"),
        (re.compile("hotel", re.IGNORECASE), "HoTel", "HoTel", "HoTel"),
        ("cafe\u0301", "café", "café", "café"),
    ],
)
def test_what_the_pattern_does_not_ask_for_is_passed_over(regex, drawn, text, kept):
    (match,) = Pattern(regex, LATIN).search(columns_of(*drawn))
    assert (match.text, LATIN.decode(match.ids)) == (text, kept)
    assert len(match.drawn) == len(drawn)
    assert (match.cost == 0) == (LATIN.decode(match.drawn) == text)


def test_a_free_reading_is_fitted_only_if_no_symbol_changes():
    pattern = Pattern(PLATE, LATIN)
    assert pattern.fitted(LATIN.encode("Özg 3580")).text == "OZG3580"
    assert pattern.fitted(LATIN.encode("0ZG 3580")) is None


def test_a_model_without_capitals_gives_the_case_of_the_pattern():
    tokenizer = Tokenizer("36", 25)
    (match,) = Pattern("[A-Z]{2}-?[0-9]", tokenizer).search(columns_of(*"ab1", tokenizer=tokenizer))
    assert (match.text, match.cost) == ("AB1", 0)


def test_the_allowlist_holds_too():
    allowed = np.array([True, *(symbol in "17" for symbol in LATIN.charset)])
    pattern = prepared_pattern(r"\d+", LATIN, allowed)
    assert pattern.search(columns_of("1", {"2": 0.9, "7": 0.1}))[0].text == "17"
    assert not pattern.matches("12")
    assert prepared_pattern(r"\d+", Tokenizer("latin", 40), allowed.copy()) is pattern


def test_columns_that_say_nothing_still_give_matches():
    columns = np.full((100, LATIN.classes), -np.log(LATIN.classes), np.float32)
    texts = {match.text for match in Pattern(r"[0-9]{16}", LATIN).search(columns, 5)}
    assert texts and all(re.fullmatch(r"\d{16}", text) for text in texts)
    assert len(likeliest_texts(columns, 5)) == 5


@pytest.mark.parametrize(
    ("regex", "cause"),
    [
        ("[A-Z", "unterminated character set"),
        ("", "only the empty text"),
        (r"\d+円", r"needs '円' \(U\+5186\)"),
        ("[а-я]+", "outside the model's charset"),
        (r"\d{41}", "needs 41 symbols, but the model's max_length is 40"),
        (".*a.{30}", "over 2,000 states"),
        ("((a{999}){999}){999}", "over 2,000 states"),
        ("(){999999999}a", "over 2,000 states"),
        ("(" * 2000 + ")" * 2000, "recursion"),
        (r"(a)\1", "backreference"),
        ("(?!0)[0-9]+", "lookahead"),
        ("a$b", "in the middle"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unusable_pattern_is_refused_with_its_cause(regex, cause):
    with pytest.raises(ValueError, match=f"cannot be used: .*{cause}"):
        Pattern(regex, LATIN)


def test_right_to_left_letters_are_refused_but_digits_are_not():
    hebrew = Tokenizer("אב12", 9)
    assert Pattern(r"\d+", hebrew).matches("21")
    with pytest.raises(ValueError, match="right to left"):
        Pattern("אב", hebrew)
