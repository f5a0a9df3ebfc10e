"""Reading on a CPU beside RapidOCR and OpenOCR's MORAN, which the `peers` extra installs."""

import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import fastmsf
from fastmsf.evaluation import PROTOCOLS, Tally
from fastmsf.export import export_onnx

from .harness import Contender

ALONE, BULK = 24, 128
# ONNX Runtime's threads spin for a while after a call, on the cores that the next contender needs.
PAUSE = 0.2
STEPS = 8  # seven characters and the end, for untrained models
QUICKEST = {"decoder": "ctc", "second_look": False, "turn": False}


@pytest.fixture(scope="module")
def crops(real_data):
    """Paths and labels: words and lines in turn."""
    words = fastmsf.WordDataset(real_data / "test")
    lines = fastmsf.WordDataset([real_data / "lines/receipts", real_data / "lines/signs"])
    chosen = [
        [
            (each.name(index), each.label(index))
            for index in random.Random(0).sample(range(len(each)), BULK // 2)
        ]
        for each in (words, lines)
    ]
    return dict(crop for pair in zip(*chosen, strict=True) for crop in pair)


def in_calls(function, items, size):
    return lambda: [result for at in range(0, len(items), size) for result in function(items[at : at + size])]


def texts(read):
    return lambda pictures: [reading.text for reading in read(pictures)]


@pytest.fixture(scope="module")
def bundled_readers():
    rapidocr = pytest.importorskip("rapidocr")
    from rapidocr.ch_ppocr_rec import TextRecInput

    settings = {
        "Rec.model_path": str(next(Path(rapidocr.__file__).parent.glob("models/*_rec_*.onnx"))),
        "EngineConfig.onnxruntime.intra_op_num_threads": torch.get_num_threads(),
        "EngineConfig.onnxruntime.enable_cpu_mem_arena": True,
    }
    engine = rapidocr.RapidOCR(params=settings)
    recognise = engine._load_rec_model()
    return {
        'Reader("bundled")': texts(fastmsf.Reader("bundled").read),
        "The same, quickest settings": texts(fastmsf.Reader("bundled", **QUICKEST).read),
        "Reader in PyTorch": texts(fastmsf.Reader(fastmsf.load()).read),
        "RapidOCR": lambda paths: recognise(TextRecInput([engine.load_img(path) for path in paths])).txts,
    }


@pytest.mark.parametrize("size", [1, BULK])
def test_bundled_model(side_by_side, crops, bundled_readers, size):
    """Accuracy is the share of characters right, without case."""
    paths, contenders = list(crops)[: max(size, ALONE)], {}
    normalise = PROTOCOLS["lines"].normalise
    for name, read in bundled_readers.items():
        contenders[name] = Contender(in_calls(read, paths, size), baseline=name == "RapidOCR")
        if size == BULK:
            pairs = zip(crops.values(), read(paths), strict=True)
            tally = sum((Tally.of(normalise(label), normalise(text)) for label, text in pairs), Tally())
            contenders[name].accuracy = 100 - tally.character_error_rate
            assert contenders[name].accuracy > 60
    case = f"Words and lines, files to text, {size} a call"
    side_by_side(case, contenders, images=len(paths), memory=False, pause=PAUSE)


@pytest.fixture(scope="module")
def base_readers(tmp_path_factory):
    pytest.importorskip("openocr")  # it puts openrec on the path
    from openrec.modeling import build_model

    # At our input size, which is less work than its own 3×64×256.
    parts = {"Transform": {"name": "MORN"}, "Encoder": {"name": "ResNet_ASTER"}}
    decoder = {"name": "ASTERDecoder", "out_channels": 39, "max_len": STEPS - 1}
    moran = (
        build_model({"in_channels": 1, **parts, "Decoder": decoder})
        .eval()
        .to(memory_format=torch.channels_last)
    )
    model = fastmsf.MSFARN(max_length=STEPS - 1).eval()
    model.head.decoder.classifier_bias.data[:, 0] = -20

    def read_with_moran(images):
        with torch.inference_mode(), pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.Tensor, "get_device", lambda tensor: tensor.device)  # it assumes a GPU
            return moran(images).argmax(2)[:, :-1].tolist()

    export_onnx(model, path := tmp_path_factory.mktemp("onnx") / "base.onnx")
    # An untrained model is unsure of everything, and MORAN takes no second look either.
    return model, {
        "Reader in ONNX Runtime": texts(fastmsf.Reader(path, second_look=False).read),
        "Reader in PyTorch": texts(fastmsf.Reader(model, second_look=False).read),
        "OpenOCR's MORAN": read_with_moran,
    }


@pytest.mark.long
@pytest.mark.parametrize("size", [1, 64])
def test_base(side_by_side, crops, base_readers, size):
    model, readers = base_readers
    images = model.preprocess(list(crops)[: max(size, ALONE)])
    contenders = {
        name: Contender(in_calls(read, images, size), baseline="MORAN" in name)
        for name, read in readers.items()
    }

    def equal_lengths(ours, theirs):
        assert {len(word) for word in (*ours, *theirs)} == {STEPS - 1}

    case = f"MSFARN base, tensors to text, {size} a call"
    side_by_side(case, contenders, images=len(images), check=equal_lengths, memory=False, pause=PAUSE)


@pytest.mark.parametrize("images", [1, pytest.param(1000, marks=pytest.mark.long)])
def test_command(side_by_side, real_data, images):
    paths = sorted(map(str, (real_data / "test/iiit5k/images").iterdir()))[:images]

    def python(*arguments):
        return Contender(
            lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        )

    contenders = {"fastmsf read": python("-m", "fastmsf", "read", *paths)}
    if images == 1:
        contenders |= {
            "import torch": python("-c", "import torch"),
            "fastmsf --help": python("-m", "fastmsf", "--help"),
        }
    side_by_side(f"The command, {images:,} of the crops", contenders, memory=False)


_STREAM = """
import itertools, resource, sys, fastmsf
paths = itertools.islice(itertools.cycle(sys.argv[2:]), count := int(sys.argv[1]))
for reading in fastmsf.Reader("bundled").stream(paths):
    if (reading.index + 1) % (count // 10) == 0:
        print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() / 1e6)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("count", [3_000, pytest.param(100_000, marks=pytest.mark.long)])
def test_memory_stays_flat(crops, count, capsys):
    paths = random.Random(0).choices(list(crops), k=997)  # a prime, so that batches keep changing their mix
    shown = subprocess.check_output([sys.executable, "-c", _STREAM, str(count), *paths], text=True)
    megabytes = [round(float(line)) for line in shown.split()]
    with capsys.disabled():
        print(f"\nResident MB after each tenth of {count:,} words and lines: {megabytes}")
    assert max(megabytes) < 1.25 * megabytes[1]
