from collections import Counter

import numpy as np
import pytest

import fastmsf
from fastmsf.charset import PRINTABLE
from fastmsf.data.synth import SyntheticWords
from fastmsf.training import widths
from fastmsf.training.batches import Batches, shuffled

from ..samples import small_model, write_words


@pytest.mark.parametrize("size", [1, 2, 65, 1000])
def test_each_epoch_is_a_fresh_permutation(size):
    first, second = shuffled(np.arange(2 * size), size, (0, 0)).reshape(2, size).tolist()
    assert sorted(first) == sorted(second) == list(range(size))
    assert size < 3 or len({tuple(first), tuple(second), tuple(range(size))}) == 3


def test_sources_mix_by_weight_and_ranks_split_an_epoch(tmp_path):
    letters = fastmsf.WordDataset(write_words(tmp_path / "a", "abcdefghijkl"))
    digits = fastmsf.WordDataset(write_words(tmp_path / "b", "12"))
    ranks = [Batches([letters, digits], [3, 1], small_model(), 4, 0, rank, 2) for rank in range(2)]
    seen = Counter(label for batches in ranks for step in range(2) for label in batches[step][0].labels)
    assert seen == Counter("abcdefghijkl1122")


def test_unusable_samples_are_replaced_and_a_useless_source_is_named(tmp_path):
    mixed = fastmsf.WordDataset(write_words(tmp_path / "a", ["a", "?", "!", "b"]))
    batch, real = Batches([mixed], [], small_model(), 4, 0)[0]
    assert (real, len(batch.pixels), set(batch.labels)) == (4, 4, {"a", "b"})
    assert {sample.sample for sample in batch.skipped} == {1, 2}
    with pytest.raises(ValueError, match=r"(?s)no usable sample.*outside the charset"):
        Batches([mixed], [], small_model("msfarn", "xyz"), 4, 0)[0]


LINES = [f"w{n}" for n in range(32)] + [f"a longer line, number {n}" for n in range(12)] + ["ab " * 25 + "c"]


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    return write_words(tmp_path_factory.mktemp("lines"), LINES)


def wide_model(**options):
    return small_model(
        "msfarn", PRINTABLE + " ", **{"any_width": True, "image_size": (32, 100), "max_length": 200} | options
    )


@pytest.mark.parametrize("surveyed", [100, 12])
def test_each_batch_has_one_width_and_every_crop_its_turn(lines, monkeypatch, surveyed):
    monkeypatch.setattr(widths, "_SURVEYED", surveyed)
    dataset, model = fastmsf.WordDataset(lines), wide_model()
    batches, seen = Batches([dataset], [], model, 8, 0), Counter()
    own = {label: model.preprocess(image)[0] for image, label in dataset}
    for step in range(round(12 * batches.steps_an_epoch)):
        (pixels, labels, _), real = batches[step]
        seen.update(labels)
        assert real == len(labels) == max(800 // pixels.shape[3], 1)
        for row, label in zip(pixels, labels, strict=True):
            width = own[label].shape[2]
            assert width == row.shape[2] or (100 < width < row.shape[2] and (row[..., width:] == 128).all())
            assert (row[..., :width] / 127.5 - 1 - own[label]).abs().max() < 1e-6
    assert seen.keys() == set(LINES)
    if surveyed < len(LINES):  # which overrates the share of the one longest line
        del seen[LINES[-1]]
    assert 5 <= min(seen.values()) <= max(seen.values()) <= 20


def test_ranks_share_a_width_and_synthetic_lines_mix_in(lines):
    model = wide_model()
    sources = [SyntheticWords(PRINTABLE + " ", max_length=200), fastmsf.WordDataset(lines)]
    ranks = [Batches(sources, [], model, 8, 0, rank, 2) for rank in range(2)]
    steps = [[batches[step] for batches in ranks] for step in range(12)]
    assert all(first.pixels.shape == second.pixels.shape for (first, _), (second, _) in steps)
    assert len({first.pixels.shape for (first, _), _ in steps}) > 1
    reals, crops = np.sum([(real, len(batch.labels)) for pair in steps for batch, real in pair], 0)
    assert 0.4 < reals / crops < 0.6
    assert Batches(sources, [], model, 8, 0, 1, 2)[11][0].pixels.equal(steps[11][1][0].pixels)


def test_synthetic_lines_alone_take_every_width_and_show_padding():
    source, model = SyntheticWords(PRINTABLE + " ", max_length=200), wide_model()
    batches = Batches([source], [], model, 24, 0)
    drawn = [batches[step][0].pixels for step in range(60)]
    seen = Counter(pixels.shape[3] for pixels in drawn)
    for width, share in source.width_shares(model.preprocessing).items():
        assert abs(seen[width] - 60 * share) <= 2
    padded = [(pixels[..., -40:] == 128).all((1, 2, 3)) for pixels in drawn if pixels.shape[3] > 100]
    assert 0 < np.concatenate(padded).mean() < 0.15
    assert batches.steps_an_epoch == 0


def test_a_width_with_no_usable_crop_is_reported_and_stops_nothing(lines):
    batches = Batches([fastmsf.WordDataset(lines)], [], wide_model(max_length=30), 8, 0)
    assert {sample.sample for step in range(30) for sample in batches[step][0].skipped} == {len(LINES) - 1}


@pytest.mark.parametrize(
    ("arch", "given", "wanted"),
    [
        ("msfarn", {}, (True, 200)),
        ("msfarn", {"any_width": False}, (False, 76)),
        ("msfarn", {"max_length": 90}, (True, 90)),
        ("msrn", {}, (False, 76)),
    ],
)
def test_a_new_model_is_made_to_fit_long_lines(lines, run, arch, given, wanted):
    model = fastmsf.train(
        **run | {"data": lines, "arch": arch, "model": {"size": "tiny"} | given, "steps": 1}
    )
    assert (model.preprocessing.any_width, model.max_length) == wanted


def test_words_get_a_model_of_fixed_size(run):
    model = fastmsf.train(**run | {"model": {"size": "tiny"}, "steps": 1})
    assert (model.preprocessing.any_width, model.max_length) == (False, 25)
