"""Widths, turning and the second look, above an engine whose answers are scripted."""

import numpy as np
import pytest
from PIL import Image

import fastmsf
from fastmsf.charset import Tokenizer
from fastmsf.engines import Encoded, Engine, Spelling
from fastmsf.images import Preprocessing


class Scripted(Engine):
    """`see(pixels)` gives a text, each symbol's probability, and the odds of being upside down."""

    directions, has_ctc = 1, True

    def __init__(self, see, any_width=True, attended=None):
        self.see, self.attended, self.batches, self.attended_widths = see, attended, [], []
        self.tokenizer = Tokenizer("abcdefg?", 200 if any_width else 25)
        self.preprocessing = Preprocessing((32, 100), 1, any_width)

    def encode(self, crops, columns):
        self.batches.append(np.stack(crops).shape[:3:2])
        seen = [self.see(np.asarray(crop)[..., 0]) for crop in crops]
        chances = np.full((len(crops), crops[0].shape[1] // 4, self.tokenizer.classes), 1e-12, np.float32)
        chances[..., 0] = 1
        for own, (text, chance, _) in zip(chances, seen, strict=True):
            for column, symbol in zip(own[::2], self.tokenizer.encode(text), strict=False):
                column[[0, symbol]] = 1e-12, chance
                column[2:] += (1 - chance) / 7 * (np.arange(2, 9) != symbol)
        cells = [(crop.shape[1], *each) for crop, each in zip(crops, seen, strict=True)]
        return Encoded(cells, np.log(chances), np.array([odds for *_, odds in seen], np.float32))

    def attend(self, cells, rows, directions, allowed):
        self.attended_widths += [cells[row][0] for row in rows]
        said = [self.attended or cells[row][1:3] for row in rows]
        return [
            [Spelling(self.tokenizer.encode(text), [np.log(chance)] * len(text), len(text) * np.log(chance))]
            for text, chance in said
        ]


def marked(width=140, height=32):
    """Grey ground, with a black corner that shows how it was turned."""
    image = Image.new("L", (width, height), 200)
    image.paste(0, (0, 0, width // 3, height // 3))
    return image


def corner(pixels):
    return {0: "upright", 3: "upside down"}.get(
        int(pixels[[5, 5, -6, -6], [15, -16, 15, -16]].argmin()), "sideways"
    )


def test_crops_are_grouped_by_width_and_come_back_in_order():
    engine = Scripted(lambda pixels: ("abc"[: 1 + pixels.shape[1] // 300], 0.99, -9))
    readings = fastmsf.Reader(engine).read([marked(width) for width in (140, 570, 120, 1100, 600)])
    assert [(each.index, each.text) for each in readings] == list(enumerate(["a", "ab", "a", "abc", "ab"]))
    assert (engine.batches, engine.attended_widths) == ([(2, 100), (2, 400), (1, 800)], [])


def test_a_padded_batch_is_read_at_each_crops_own_width():
    engine = Scripted(lambda pixels: ("a", 0.99, -9))
    steps = engine.preprocessing
    batch = steps.stack(steps.resize(marked(width)) for width in (140, 570, 290)) / 127.5 - 1
    fastmsf.Reader(engine).read(batch)
    assert engine.batches == [(1, 100), (1, 400), (1, 200)]


def test_attention_is_asked_only_about_unsure_words():
    engine = Scripted(lambda pixels: ("ab", 0.5, -9), attended=("ac", 0.99))
    word, line = fastmsf.Reader(engine, second_look=False).read([marked(140), marked(1100)])
    assert (word.text, line.text, engine.attended_widths) == ("ac", "ab", [100])
    assert word.confidence < 0.6  # the decoders disagree


def test_a_long_line_is_not_unsure_for_being_long():
    engine = Scripted(lambda pixels: ("abcdefg" * 28, 0.995, -9))
    (line,) = fastmsf.Reader(engine).read(marked(3000))
    assert (len(line.text), len(engine.batches), line.truncated) == (196, 1, False)
    assert line.confidence < 0.4 < 0.95 < line.word_confidence


def test_other_views_outvote_an_unsure_first_look():
    def reader(**options):
        answers = iter([("ab", 0.6, -9)])
        return fastmsf.Reader(Scripted(lambda pixels: next(answers, ("ac", 0.99, -9))), **options)

    assert reader(second_look=False).read(marked())[0].text == "ab"
    (voted,) = reader().read(marked())
    assert voted.text == "ac"
    assert 0.4 < voted.confidence < 0.9  # the dissent shows


def voted(first, others):
    """The reading when CTC and attention both say `first` in the first look, and `others` in the rest."""
    answers = iter([(*first, -9)])
    engine = Scripted(lambda pixels: next(answers, (*others, -9)))
    engine.tokenizer = Tokenizer("abcdeé7?", 200)
    return fastmsf.Reader(engine).read(marked())[0]


@pytest.mark.parametrize(
    ("leader", "runner_up", "winner"),
    [("deab", "dead", "dead"), ("deab", "deac", "deab"), ("dea7", "dead", "dea7"), ("déad", "dead", "déad")],
)
def test_an_english_word_wins_a_close_vote_but_not_over_a_code_or_an_accent(leader, runner_up, winner):
    reading = voted((runner_up, 0.7), (leader, 0.7))
    assert reading.text == winner
    assert reading.confidence < 0.7**4


def test_an_english_word_does_not_outvote_a_clear_majority():
    assert voted(("dead", 0.4), ("deab", 0.95)).text == "deab"


def test_no_text_needs_a_majority():
    def read(blank_views):
        answers = iter([("ab", 0.3, -9)] * (5 - blank_views))
        engine = Scripted(lambda pixels: next(answers, ("", 1, -9)))
        return fastmsf.Reader(engine, turn=False).read(marked(60))[0].text

    assert (read(2), read(3)) == ("ab", "")


@pytest.mark.parametrize("degrees", [25, -25])
def test_one_view_levels_a_steep_word(degrees):
    bar = Image.new("L", (120, 16), 0).rotate(degrees, expand=True, fillcolor=200)

    def see(pixels):
        left, right = pixels[:, 25] < 100, pixels[:, 75] < 100
        return ("ab", 0.99, -9) if left.sum() > 4 * (left != right).sum() else ("ac", 0.3, -9)

    assert fastmsf.Reader(Scripted(see)).read(bar)[0].text == "ab"
    assert fastmsf.Reader(Scripted(see), second_look=False).read(bar)[0].text == "ac"


def test_the_views_of_a_tall_sliver_stay_small(monkeypatch):
    sizes, resize = [], Preprocessing.resize

    def watched(self, image, width=None):
        sizes.append(image.width * image.height)
        return resize(self, image, width)

    monkeypatch.setattr(Preprocessing, "resize", watched)
    fastmsf.Reader(Scripted(lambda pixels: ("ab", 0.3, -9)), turn=False).read(marked(6, 3000))
    assert len(sizes) > 1 and max(sizes) < 3 * 6 * 3000


def test_flat_ground_is_empty_whatever_the_model_says():
    (reading,) = fastmsf.Reader(Scripted(lambda pixels: ("abc", 0.5, -9))).read(Image.new("L", (140, 32), 90))
    assert reading.text == ""


def test_colours_of_equal_brightness_are_read():
    image = Image.new("RGB", (140, 32), (0, 130, 0))
    image.paste((255, 0, 0), (20, 8, 60, 24))
    engine = Scripted(lambda pixels: ("ab" if np.ptp(pixels) > 30 else "", 0.999, -9))
    coloured, blank = fastmsf.Reader(engine).read([image, Image.new("RGB", (140, 32), "red")])
    assert (coloured.text, blank.text) == ("ab", "")
    assert coloured.confidence > 0.9


@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_a_turned_crop_is_turned_back(turn):
    answers = {"upright": ("abc", 0.98, -8), "upside down": ("gfe", 0.99, 8), "sideways": ("?", 0.5, -1)}
    (reading,) = fastmsf.Reader(Scripted(lambda pixels: answers[corner(pixels)])).read(
        marked().rotate(-turn, expand=True)
    )
    assert (reading.text, reading.turned) == ("abc", turn)


def test_a_crop_that_reads_both_ways_stays_as_it_is():
    answers = {"upright": ("abc", 0.95, 1), "upside down": ("gfe", 0.99, -1)}
    (reading,) = fastmsf.Reader(Scripted(lambda pixels: answers[corner(pixels)])).read(marked())
    assert (reading.text, reading.turned) == ("abc", 0)
    assert reading.confidence < 0.8  # it is 0.86 if the doubt is forgotten


def test_a_line_past_the_widest_width_is_cut_and_flagged_not_squeezed():
    shares = []
    engine = Scripted(lambda pixels: (shares.append((pixels[2] < 100).mean()), ("ab", 0.99, -9))[1])
    assert [each.truncated for each in fastmsf.Reader(engine).read([marked(4570), marked(9140)])] == [
        False,
        True,
    ]
    assert shares == pytest.approx([1 / 3, 2 / 3], abs=0.01)


def test_a_model_of_one_size_flags_what_cannot_fit():
    def truncated(text, width):
        return (
            fastmsf.Reader(Scripted(lambda pixels: (text, 0.999, -9), False)).read(marked(width))[0].truncated
        )

    assert [truncated("abcdefg", 200), truncated("abcdefg", 600), truncated("abcdefg" * 3, 200)] == [
        False,
        True,
        True,
    ]
