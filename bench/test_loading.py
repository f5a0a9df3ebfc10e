"""Loading from an LMDB on one core beside the usual pipelines.

Times are CPU seconds, with those of workers, since the question is how many cores it takes.
"""

import io
import os
import random
import shutil
import time
from pathlib import Path

import lmdb
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from fastmsf.data import WordDataset, write_lmdb
from fastmsf.data.loading import batch_loader
from fastmsf.images import to_unit_range

from .harness import Contender, sized

BATCH = 256
CROPS = sized(1024, 1024, 16)


@pytest.fixture(scope="module")
def databases(real_data, tmp_path_factory):
    """Real crops in an LMDB, and a copy for the baselines, since py-lmdb opens a file only once."""
    crops = WordDataset(real_data / "train")
    chosen = random.Random(0).sample(range(len(crops)), CROPS)
    folder = tmp_path_factory.mktemp("loading")
    write_lmdb(folder / "ours", ((Path(crops.picture(at)).read_bytes(), crops.label(at)) for at in chosen))
    shutil.copytree(folder / "ours", folder / "theirs")
    with lmdb.open(str(folder / "theirs"), readonly=True, lock=False, readahead=False) as theirs:
        yield WordDataset(folder / "ours"), theirs


class PerSample:
    """The data set of most recognisers: one record at a time, through a chain of transforms."""

    def __init__(self, database, *steps):
        self.database, self.transform = database, transforms.Compose(steps)

    def __len__(self):
        return CROPS

    def __getitem__(self, index):
        with self.database.begin() as reading:
            data, label = (reading.get(b"%s-%09d" % (kind, index + 1)) for kind in (b"image", b"label"))
        return self.transform(data), label.decode()


def usual_effects():
    """torchvision's nearest match to `augment`, at its rates. After the resize they cost least."""
    bilinear = transforms.InterpolationMode.BILINEAR
    return [
        v2.RandomApply([v2.RandomPerspective(0.2, p=1, interpolation=bilinear)], 0.6),
        v2.RandomApply([v2.ColorJitter(0.4, 0.5, 0.3), v2.RandomInvert(0.3)], 0.5),
        v2.RandomApply([v2.GaussianBlur(5), v2.JPEG((20, 90))], 0.35),
    ]


def cpu_seconds():
    """Of this process and of the workers that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def as_floats(batch):
    return batch if batch.is_floating_point() else to_unit_range(batch)


def contenders(ours, theirs, size, channels, augment, **options):
    """Functions that each give the crops, in batches. Bytes are left for the device to make into floats."""
    effects = usual_effects() if augment else []
    mode, read_mode = ("L", ImageReadMode.GRAY) if channels == 1 else ("RGB", ImageReadMode.RGB)
    pillow = PerSample(
        theirs,
        lambda data: Image.open(io.BytesIO(data)).convert(mode),
        transforms.Resize(size),
        *effects,
        transforms.ToTensor(),
        transforms.Normalize(0.5, 0.5),
    )
    tensors = PerSample(
        theirs,
        lambda data: decode_image(torch.frombuffer(bytearray(data), dtype=torch.uint8), read_mode),
        lambda image: v2.functional.resize(image, size),
        *effects,
    )
    loader = batch_loader(ours, size, channels, batch_size=BATCH, augment=augment, **options)
    return {
        "fastmsf": lambda: (batch.pixels for batch in loader),
        "fastmsf, then floats on the CPU": lambda: (as_floats(batch.pixels) for batch in loader),
        "Pillow and torchvision": lambda: (images for images, _ in DataLoader(pillow, BATCH, **options)),
        "torchvision on uint8 tensors": lambda: (
            pixels for pixels, _ in DataLoader(tensors, BATCH, **options)
        ),
    }


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # torchvision is retiring its decoder
@pytest.mark.parametrize(
    ("augment", "workers"),
    [(False, 0), (True, 0), pytest.param(False, 1, marks=pytest.mark.long)],
    ids=["plain", "augmented", "worker"],
)
@pytest.mark.parametrize(("size", "channels"), [((32, 100), 1), ((48, 160), 3)], ids=["1x32x100", "3x48x160"])
def test_loading(side_by_side, one_thread, databases, size, channels, augment, workers):
    sampler = list(range(CROPS)) * (4 if workers else 1)  # long enough to hide a worker's start
    options = {"num_workers": 1, "multiprocessing_context": "fork"} if workers else {}
    epochs = contenders(*databases, size, channels, augment, sampler=sampler, **options)
    ours, *others = (as_floats(next(epoch())) for epoch in epochs.values())
    for theirs in others:
        assert ours.shape == theirs.shape
        assert augment or (ours - theirs).abs().mean() < 1 / 127.5
    timed = {
        name: Contender(lambda epoch=epoch: sum(map(len, epoch())), baseline="fastmsf" not in name)
        for name, epoch in epochs.items()
    }
    case = f"{channels}×{size[0]}×{size[1]}" + ", augmented" * augment + ", in a worker" * workers
    side_by_side(case, timed, images=len(sampler), memory=False, clock=cpu_seconds)
