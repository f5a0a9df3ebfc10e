from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest
import torch

from fastmsf.charset import Tokenizer
from fastmsf.nn.word_order import visual_steps, writing_directions
from fastmsf.reading import ctc


def random_columns(*shape):
    return (3 * torch.randn(shape)).log_softmax(-1).numpy()


def test_a_text_has_the_probability_of_all_its_alignments():
    columns, wanted = random_columns(5, 3), defaultdict(float)
    for path in product(range(3), repeat=5):
        text = tuple(symbol for symbol, _ in groupby(path) if symbol)
        wanted[text] += np.exp(columns[range(5), path].sum())
    texts = [*wanted, (1, 1, 1, 1)]  # the last needs seven columns
    assert np.exp(ctc.log_likelihoods(columns[None], texts)) == pytest.approx([*wanted.values(), 0], rel=1e-4)


def test_long_lines_of_a_batch_match_torch():
    columns = random_columns(3, 400, 6)
    texts = [torch.randint(1, 6, (length,)).tolist() for length in (200, 90, 0)]
    wanted = torch.nn.functional.ctc_loss(
        torch.from_numpy(columns).transpose(0, 1).double(),
        torch.tensor([symbol for text in texts for symbol in text]),
        [400] * 3,
        [len(text) for text in texts],
        reduction="none",
    )
    assert ctc.log_likelihoods(columns, texts)[:2] == pytest.approx(-wanted.numpy()[:2], rel=1e-5)


def test_the_best_path_merges_runs_and_keeps_their_peaks():
    chances = [[0.1, 0.6, 0.3], [0.1, 0.8, 0.1], [0.9, 0.05, 0.05], [0.1, 0.7, 0.2], [0.05, 0.05, 0.9]]
    columns = np.log(np.array([chances, chances[::-1]], np.float32))
    first, second = ctc.best_paths(columns, None)
    assert (first.ids, second.ids) == ([1, 1, 2], [2, 1, 1])
    assert np.exp(first.log_probs) == pytest.approx([0.8, 0.7, 0.9])
    assert ctc.aligned(columns[0], first.ids) == pytest.approx(first.log_probs)
    assert ctc.best_paths(columns, np.array([True, False, True]))[0].ids == [2, 2]


@pytest.mark.parametrize("text", ["abc 12", "שלום", "של 12.5 ום", "ab של ba-1", "-של-"])
def test_the_order_drawn_is_the_one_that_training_uses(text):
    tokenizer = Tokenizer("abc125 .-שלום", 20)
    wanted = visual_steps(torch.tensor([tokenizer.encode(text)]), writing_directions(tokenizer.charset))
    assert ctc.drawn_order(text) == wanted[0].tolist()


def test_spaces_at_the_ends_and_doubled_ones_are_dropped():
    path = [3, 1, 3, 0, 3, 2, 3]
    columns = np.log(np.eye(4, dtype=np.float32)[path] * 0.996 + 0.001)[None]
    (found,) = ctc.best_paths(columns, None, space=3)
    assert (found.ids, len(found.log_probs), np.exp(found.total)) == (
        [1, 3, 2],
        3,
        pytest.approx(0.98, abs=0.01),
    )
