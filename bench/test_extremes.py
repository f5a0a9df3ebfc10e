"""Sizes that nothing was tuned to, each beside the plainest way to do the same job."""

import copy
import random
import string

import pytest
import torch

import fastmsf
from fastmsf.charset import PRINTABLE
from fastmsf.data.synth import SyntheticWords
from fastmsf.models import ARCHITECTURES
from fastmsf.pretrained import checkpoint_path

from .harness import DEVICE, Contender
from .test_training import plain_loop

pytestmark = pytest.mark.long

SHAPES = {
    "usual": {},
    "RGB 64×256": {"image_size": (64, 256), "channels": 3},
    "100 characters": {"image_size": (32, 400), "max_length": 100},
    "7,000 symbols": {"charset": "".join(map(chr, range(0x4E00, 0x4E00 + 7000)))},
}
READS = [("usual", 1), ("usual", 1024), *((shape, 32) for shape in list(SHAPES)[1:])]


def tiny(architecture, shape, batch):
    model = ARCHITECTURES[architecture](size="tiny", **SHAPES[shape]).to(DEVICE)
    return model, torch.rand(batch, model.channels, *model.image_size, device=DEVICE) * 2 - 1


@pytest.mark.parametrize(("shape", "batch"), READS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_reading(side_by_side, architecture, shape, batch):
    model, images = tiny(architecture, shape, batch)
    reader = fastmsf.Reader(model.eval(), second_look=False)  # untrained, it is always unsure
    plain = torch.no_grad()(fastmsf.use_backend("reference")(lambda: model.decode(model(images).logits)))
    contenders = {
        "fastmsf.Reader": Contender(lambda: [reading.text for reading in reader.read(images)]),
        "plain forward pass": Contender(plain, baseline=True),
    }

    def same_start(ours, theirs):  # an untrained model's later steps are near ties
        assert sum(mine[:1] == wanted[:1] for mine, wanted in zip(ours, theirs, strict=True)) >= 0.9 * batch

    side_by_side(
        f"Read: {type(model).__name__} tiny, {shape}, batch {batch}",
        contenders,
        images=batch,
        check=same_start,
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_training(side_by_side, shape):
    model, images = tiny("msfarn", shape, 16)
    targets, contenders = model.encode([model.charset[:2] * (model.max_length // 2)] * 16, trim=True), {}
    for name, layout in ("channels_last", torch.channels_last), ("contiguous", torch.contiguous_format):
        twin = copy.deepcopy(model).to(memory_format=layout)
        step = fastmsf.TrainStep(twin, torch.optim.AdamW(twin.parameters(), 1e-4))
        contenders[f"TrainStep, {name}"] = Contender(lambda step=step: [step(images, targets).loss])
    contenders["plain loop"] = plain_loop(model, images, targets)

    def same_loss(ours, theirs):
        torch.testing.assert_close(ours[0], theirs[0], rtol=0.02, atol=0)

    side_by_side(f"Train: MSFARN tiny, {shape}, batch 16", contenders, images=16, check=same_loss)


@pytest.mark.parametrize("size", [9_000, 90_000, 900_000])
def test_lexicon(side_by_side, size):
    images, labels = SyntheticWords(PRINTABLE).batch(0, 256)
    draw = random.Random(0)
    words = labels + [
        "".join(draw.choices(string.ascii_lowercase, k=draw.randint(3, 12))) for _ in range(size - 256)
    ]
    model, contenders = fastmsf.load(device=DEVICE), {}
    for name, options in ("with the lexicon", {"lexicon": words}), ("without", {}):
        reader = fastmsf.Reader(model, **options)
        right = sum(
            each.text.lower() == label.lower()
            for each, label in zip(reader.read(images), labels, strict=True)
        )
        contenders[name] = Contender(lambda reader=reader: reader.read(images), accuracy=100 * right / 256)
    side_by_side(f"Lexicon of {size:,}, synthetic words", contenders, images=256, memory=False)


def test_loading(side_by_side, tmp_path):
    model = fastmsf.load()
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    contenders = {
        "fastmsf.load": Contender(lambda: fastmsf.load(checkpoint_path("bundled"))),
        "torch.load": Contender(
            lambda: fastmsf.MSFARN(**model.config).load_state_dict(torch.load(tmp_path / "weights.pt"))
        ),
    }
    side_by_side("Loading the bundled model", contenders, memory=False)
