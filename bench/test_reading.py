"""Reading with MSFARN base, from tensors and from files. Untrained, it decodes all 25 characters."""

from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

import fastmsf
from fastmsf.data.synth import SyntheticWords
from fastmsf.images import to_unit_range

from .harness import DEVICE, ON_GPU, REHEARSAL, Contender, sized
from .passes import HALF

# An untrained model is unsure of everything, so the second look would multiply the work.
OPTIONS = {"autocast": HALF if ON_GPU else None, "second_look": False}


def responsive_model(images):
    """An untrained model whose norms have seen these images. Without that, it reads all images alike."""
    model = fastmsf.MSFARN(size="tiny" if REHEARSAL else "base").to(DEVICE, memory_format=torch.channels_last)
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
    with torch.no_grad():
        model.features(images)
    return model.eval()


def first_steps(read, images):
    """An untrained model's words are all near ties, so only their first step can be compared."""
    readings = read(images, decoder="greedy")
    return np.log([(*each.character_confidences, each.confidence)[0] for each in readings])


def assert_alike(ours, theirs, blank):
    """The bound is a share of what the images themselves change, so blank images can never pass for them."""
    assert np.abs(theirs - ours).mean() < 0.25 * np.abs(blank - ours).mean()


@pytest.mark.parametrize("count", [1, sized(8192, 64, 3)])
@pytest.mark.parametrize("source", ["tensors", "files"])
def test_reading(side_by_side, tmp_path, source, count):
    words = SyntheticWords()
    sample = to_unit_range(words.batch(1, 16, (32, 100), 1)[0]).to(DEVICE)
    model = responsive_model(sample)
    reads = {
        "fastmsf.Reader": fastmsf.Reader(model, **OPTIONS).read,
        "model.read": partial(model.read, **OPTIONS),
    }
    if ON_GPU or REHEARSAL:
        reads["plain ops, replayed"] = fastmsf.use_backend("reference")(fastmsf.Reader(model, **OPTIONS).read)
    ours, *others = (first_steps(read, sample) for read in reads.values())
    blank = first_steps(reads["fastmsf.Reader"], torch.zeros_like(sample))
    for theirs in others:
        assert_alike(ours, theirs, blank)

    pixels, _ = words.batch(0, min(count, 256), (32, 100), 3)
    for index, picture in enumerate(pixels):
        Image.fromarray(picture.permute(1, 2, 0).numpy()).save(tmp_path / f"{index}.jpg")
    pictures = [tmp_path / f"{index % len(pixels)}.jpg" for index in range(count)]
    if source == "tensors":
        pictures = model.preprocess(pictures)
    contenders = {name: Contender(partial(read, pictures)) for name, read in reads.items()}
    side_by_side(f"{count:,} from {source}", contenders, images=count)
