"""Writing the named models' ONNX files: python -m fastmsf.export.shipped [NAME ...] [--scored-on DATA]

Run it whenever a named checkpoint changes. int8 is calibrated on synthetic crops alone. It is kept only if
it reads the crops of `--scored-on` nearly as well as float32, so without those the files are float32.
"""

import argparse
import hashlib
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from .. import pretrained
from .._plumbing.files import replacing
from ..data import WordDataset
from ..data.synth import SyntheticWords
from ..models import Recogniser
from .onnx_file import CALIBRATION_CROPS, Exporter

_MOST_POINTS_LOST = 0.3
_SCORED_CROPS = 10_000
_CALIBRATED_WIDTHS = 4
_FEWEST_HALVED = 4096


def checkpoint_digest(name: str) -> str:
    return hashlib.sha256(Path(pretrained.checkpoint_path(name)).read_bytes()).hexdigest()


def write_shipped(name: str, scored_on: WordDataset | None) -> str:
    """Returns a line that says what was written."""
    model = pretrained.load(name)
    exporter = Exporter(model, metadata={"checkpoint_sha256": checkpoint_digest(name)})
    with replacing(path := pretrained.onnx_path(name)) as temporary:
        exporter.write_float(temporary)
        outcome = "float32"
        if scored_on is not None:
            cost = exporter.write_int8(temporary, synthetic_crops(model), scored_on, _SCORED_CROPS)
            if cost.float_accuracy - cost.int8_accuracy < _MOST_POINTS_LOST:
                outcome = "int8"
            else:
                exporter.write_float(temporary)
            outcome += (
                f"; of {cost.samples:,} crops, int8 reads {cost.int8_accuracy:.2f}% "
                f"and float32 {cost.float_accuracy:.2f}%"
            )
        store_in_half(temporary)
    return f"{path.name}: {path.stat().st_size / 1e6:.1f} MB, {outcome}"


def store_in_half(path: Path) -> None:
    """Store large weights in float16, as the checkpoint does. ONNX Runtime widens them when it loads them."""
    model = onnx.load(path)
    for weight in model.graph.initializer:
        values, name = onnx.numpy_helper.to_array(weight), weight.name
        if values.dtype == np.float32 and values.size >= _FEWEST_HALVED and np.abs(values).max() < 60_000:
            weight.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), f"{name}/half"))
            cast = onnx.helper.make_node(
                "Cast", [weight.name], [name], f"{name}/cast", to=onnx.TensorProto.FLOAT
            )
            model.graph.node.insert(0, cast)
    onnx.save(model, path)


def synthetic_crops(model: Recogniser) -> list[NDArray[np.uint8]]:
    steps, words = model.preprocessing, SyntheticWords(max_length=model.max_length)
    widths = steps.widths[:_CALIBRATED_WIDTHS]
    batches = [
        words.batch(
            0, CALIBRATION_CROPS // len(widths), (steps.height, width), steps.channels, steps.any_width
        )[0]
        for width in widths
    ]
    return [crop for batch in batches for crop in batch.permute(0, 2, 3, 1).numpy()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=pretrained.NAMES)
    parser.add_argument(
        "--scored-on", type=WordDataset, metavar="DATA", help="labelled crops to check int8 on"
    )
    arguments = parser.parse_args()
    for each in arguments.names:
        print(write_shipped(each, arguments.scored_on))
