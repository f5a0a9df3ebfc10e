import pickle
from collections import Counter

import numpy as np
import pytest
import torch

from fastmsf.charset import ALPHANUMERIC, PRINTABLE
from fastmsf.data.effects import Dice
from fastmsf.data.synth import SyntheticWords
from fastmsf.data.synth.geometry import lay_out


@pytest.fixture(scope="module")
def source():
    return SyntheticWords()


def labels(source, count=300, width=100):
    return source.batch(0, count, (8, width), 1)[1]


def same(first, second):
    return torch.equal(first[0], second[0]) and first[1] == second[1]


@pytest.mark.parametrize(
    ("count", "size", "channels"),
    [(150, (32, 100), 1), (20, (48, 160), 3), (1, (9, 17), 3), (0, (32, 100), 1)],
)
def test_every_picture_has_the_asked_shape_and_shows_something(source, count, size, channels):
    pixels, texts = source.batch(0, count, size, channels)
    assert (pixels.shape, pixels.dtype, len(texts)) == ((count, channels, *size), torch.uint8, count)
    assert (pixels.amax((1, 2, 3)) - pixels.amin((1, 2, 3)) > 4).all()


def test_a_batch_depends_only_on_the_seed_and_its_arguments(source):
    expected = source.batch(5, 64)
    other = pickle.loads(pickle.dumps(source))
    other.batch(9, 8, (48, 160), 3)
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    torch.set_num_threads(3)
    try:
        with torch.autocast("cpu"):
            assert same(other.batch(5, 64), expected)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(torch.get_rng_state(), state)
    assert source.batch(6, 64)[1] != expected[1]
    assert SyntheticWords(seed=1).batch(5, 64)[1] != expected[1]


def test_each_picture_shows_its_own_label():
    pixels, texts = SyntheticWords(words=["O", "HHHHHHHH"], verbatim=True).batch(0, 300)
    images = pixels[:, 0, 10:22].float()
    busyness = images.diff(dim=2).std((1, 2)) / images.std((1, 2))
    long = torch.tensor([len(text) > 1 for text in texts])
    assert ((busyness > busyness.quantile(1 - long.float().mean())) == long).float().mean() > 0.85


def test_the_crop_holds_the_whole_word():
    dice = Dice(np.random.default_rng(0), 400)
    aspect = dice.log_uniform(0.6, 15)
    layout = lay_out(
        dice, aspect, np.ceil(aspect * 1.4), (64, 200), np.full(400, 2.4), np.zeros(400, bool), np.ones(400)
    )
    u = layout.u.numpy()[:, 0] / layout.length[:, None, None]
    inside = abs(layout.v.numpy()[:, 0]) < 0.25
    assert np.where(inside, u, 0).max((1, 2)).min() > 0.42
    assert np.where(inside, u, 0).min((1, 2)).max() < -0.42
    assert layout.curved.sum() > 20
    assert layout.pixels_high.min() > 64 / 6


@pytest.mark.parametrize("charset", [PRINTABLE, ALPHANUMERIC, "0123456789", "ABCDEF0123456789-", "ab "])
def test_labels_keep_to_the_charset_and_length_and_are_varied(charset):
    texts = labels(SyntheticWords(charset, max_length=6))
    assert all(0 < len(text) <= 6 and set(text) <= set(charset) and text == text.strip() for text in texts)
    assert Counter(texts).most_common(1)[0][1] < 60


def test_a_charset_without_capitals_still_sees_them():
    assert SyntheticWords("ab").texts.alphabet == set("abAB")


def test_a_high_max_length_gives_long_lines_where_they_fit():
    source = SyntheticWords(PRINTABLE + " ", max_length=100)
    longest = max(labels(source, 60, width=800), key=len)
    assert 80 < len(longest) <= 100
    assert " " in longest
    assert max(map(len, labels(source, 60))) < 40


def test_a_word_list_reads_the_same_however_it_was_saved(tmp_path):
    path = tmp_path / "words.txt"
    path.write_bytes("\ufeffcat\t9\r\n\r\n  007 \r\n".encode())
    texts = labels(SyntheticWords(words=path, verbatim=True))
    assert texts == labels(SyntheticWords(words=["cat"] * 9 + ["007"], verbatim=True))
    assert set(texts) == {"cat", "007"}
    assert 15 < texts.count("007") < 50


def test_listed_words_vary_in_case_among_numbers():
    texts = labels(SyntheticWords(words=["fish chips"]))
    assert {"fish", "FISH", "Chips"} <= set(texts)
    assert any(text.isdigit() for text in texts)


def test_words_that_cannot_be_drawn_are_named():
    with pytest.warns(UserWarning, match="left out 1 listed words, such as 'কখ'"):
        assert set(labels(SyntheticWords(words=["ok", "কখ"], verbatim=True), 20)) == {"ok"}


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"\n", "is empty"), (b"caf\xe9", "not UTF-8"), (b"a\nb\tc", "line 2"), (b"a" * 26, "more than 25")],
)
def test_a_bad_word_list_is_refused(tmp_path, content, message):
    (tmp_path / "words.txt").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        SyntheticWords(words=tmp_path / "words.txt")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1, (4, 100), 1), "4x100"),
        ((1, (32, 10**6), 1), "wide"),
        ((1, (32, 100), 2), "channels"),
        ((-1,), "count"),
    ],
)
def test_bad_batch_arguments_are_refused(source, arguments, message):
    with pytest.raises(ValueError, match=message):
        source.batch(0, *arguments)
