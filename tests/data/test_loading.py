import numpy as np
import pytest
import torch
from PIL import Image

from fastmsf.charset import ALPHANUMERIC, Tokenizer
from fastmsf.data import WordDataset
from fastmsf.data.loading import batch_loader, load_batch
from fastmsf.images import Preprocessing

from ..samples import load_pixels
from .samples import lmdb_records, write_list, write_records


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("transform", [None, np.asarray])
def test_a_batch_has_the_pixels_that_reading_sees(tmp_path, channels, transform):
    write_list(tmp_path, ["a", "b"])
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 50, 3), np.uint8)).save(
        tmp_path / "images/1.png"
    )
    pixels, labels, skipped = load_batch(
        WordDataset(tmp_path, transform=transform), [1, 0], Preprocessing((32, 100), channels)
    )
    expected = [load_pixels(tmp_path / f"images/{index}.png", (32, 100), channels) for index in (1, 0)]
    np.testing.assert_array_equal(pixels, expected)
    assert (labels, skipped) == (["b", "a"], [])


def test_what_is_skipped_comes_back_with_its_reason(tmp_path):
    dataset = WordDataset(write_list(tmp_path, ["gone", "torn", "", "a-b", "lengthy", "Fine"]))
    (tmp_path / "images/0.png").unlink()
    (tmp_path / "images/1.png").write_bytes(b"torn")
    pixels, labels, skipped = load_batch(
        dataset, range(6), Preprocessing((8, 8), 1), Tokenizer(ALPHANUMERIC, 5)
    )
    assert (pixels[:, 0, 0, 0].tolist(), labels) == ([5], ["Fine"])
    reasons = [
        "missing image",
        "unreadable image",
        "empty label",
        "symbol outside the charset",
        "label too long",
    ]
    assert [sample[:3] for sample in skipped] == [
        (at, dataset.name(at), reason) for at, reason in enumerate(reasons)
    ]
    assert load_batch(dataset, [0], Preprocessing((8, 8), 3)).pixels.shape == (0, 3, 8, 8)


def test_the_loader_gives_every_sample_once(tmp_path):
    dataset = WordDataset(write_records(tmp_path, lmdb_records([str(level) for level in range(21)])))
    batches = list(batch_loader(dataset, (8, 8), 1, batch_size=4, shuffle=True, num_workers=1))
    levels = [level for batch in batches for level in batch.pixels[:, 0, 0, 0].tolist()]
    assert levels == [int(label) for batch in batches for label in batch.labels]
    assert levels != sorted(levels) == list(range(21))


def test_augmentation_is_seeded_and_differs_between_batches(tmp_path):
    dataset = WordDataset(write_list(tmp_path, ["a"] * 100))

    def batches(augment):
        torch.manual_seed(1)
        loader = batch_loader(dataset, (32, 100), 1, batch_size=16, sampler=[99] * 32, augment=augment)
        return torch.stack([batch.pixels for batch in loader])

    augmented = batches(True)
    assert augmented.dtype == torch.uint8 and torch.equal(augmented, batches(True))
    assert batches(False).unique().tolist() == [99] and not torch.equal(*augmented)


def test_a_line_that_no_width_holds_is_left_out_and_not_squeezed(tmp_path):
    for name, width in ("fits", 1000), ("long", 4000):
        Image.new("L", (width, 8)).save(tmp_path / f"{name}.png")
    (tmp_path / "gt.txt").write_text("fits.png\ta\nlong.png\tb\n")
    batch = load_batch(WordDataset(tmp_path), [0, 1], Preprocessing((32, 100), 1, any_width=True))
    assert (batch.labels, [sample.reason for sample in batch.skipped]) == (["a"], ["line too long"])
