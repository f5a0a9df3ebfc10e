"""Writing a model as ONNX, and checking the file in ONNX Runtime."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from .. import __version__
from .._plumbing.files import StrPath, replacing
from .._plumbing.outputs import signature
from ..data import WordDataset
from ..data.dataset import spread
from ..data.skipped import SAMPLE_FAULTS
from ..engines.transcriber import Transcriber
from ..evaluation import Tally, evaluate
from ..images import open_image
from ..models import Recogniser
from ..reading import Reader
from .program import Exported, on_the_cpu

if TYPE_CHECKING:
    from .onnx_graph import Stages

CALIBRATION_CROPS = 256
_SCORED_CROPS = 2000
_MOST_POINTS_LOST = 2.0
_TOLERANCE = 1e-3
# Each is read as one batch, and its first word alone too. The long words show a decoder that stops too early.
_CHECK_WORDS = ("OK", "Exit", "2049", "Bakery", "restaurants", "Internationalisation", "COUNTERREVOLUTIONARY")
_CHECK_BATCHES = (_CHECK_WORDS, _CHECK_WORDS[:4], ("Open from 9 to 5, and on Sundays from 10", "Total 12.50"))


class Int8Cost(NamedTuple):
    """Word accuracy, in percent of `samples`."""

    samples: int
    float_accuracy: float
    int8_accuracy: float


class Checked(NamedTuple):
    difference: float  # the largest between a confidence in ONNX Runtime and in PyTorch, before any int8
    int8: Int8Cost | None


def export_onnx(
    model: Recogniser,
    path: StrPath,
    *,
    decoder: str | None = None,
    allowlist: str | None = None,
    int8: WordDataset | None = None,
) -> Checked:
    """Write the model as ONNX, if ONNX Runtime then reads as PyTorch does.

    With `int8`, the wide convolutions are quantised on those crops, if that keeps their accuracy.
    """
    if missing := [name for name in ("onnx", "onnxscript") if find_spec(name) is None]:
        raise ImportError(f'exporting needs {", ".join(missing)}: install the "export" extra')
    if Path(path).suffix != ".onnx":
        raise ValueError(f"the name of an ONNX file must end in .onnx, but got {path}")
    exporter = Exporter(model, decoder, allowlist)
    calibration = None if int8 is None else _calibration_crops(model, int8)
    with replacing(path) as temporary:
        difference = exporter.write_float(temporary)
        if int8 is None or calibration is None:
            return Checked(difference, None)
        cost = exporter.write_int8(temporary, calibration, int8, _SCORED_CROPS)
        if cost.int8_accuracy < cost.float_accuracy - _MOST_POINTS_LOST:
            raise ValueError(
                f"the exported model was not kept: int8 reads {cost.int8_accuracy:.1f}% of "
                f"{cost.samples:,} crops, and float32 {cost.float_accuracy:.1f}%"
            )
        return Checked(difference, cost)


class Exporter:
    """Exports once, and then writes the result in float32 or in int8."""

    def __init__(
        self,
        model: Recogniser,
        decoder: str | None = None,
        allowlist: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        self.transcriber = transcriber = Transcriber(model, decoder, allowlist)
        heads = {
            "decoder": transcriber.decoder,
            "allowlist": allowlist and "".join(allowlist),
            "directions": transcriber.directions,
            "ctc": model.head.ctc is not None,
            "orientation": model.head.orientation is not None,
        }
        self.metadata = {
            "charset": model.charset,
            "max_length": str(model.max_length),
            "preprocessing": model.preprocessing.to_json(),
            "heads": json.dumps(heads),
            **(metadata or {}),
        }
        self._stages: Stages | None = None

    def write_float(self, path: Path) -> float:
        """Returns the result of `verify`."""
        from .onnx_graph import exported_stages

        self._stages = self._stages or exported_stages(self.transcriber)
        self._write(self._stages, path)
        return verify(path, self.transcriber)

    def write_int8(
        self, path: Path, calibration: Sequence[NDArray[np.uint8]], scored: WordDataset, count: int
    ) -> Int8Cost:
        """Replace the file that `write_float` wrote, and score both on `count` of the crops."""
        from .int8 import quantised

        def score() -> Tally:
            return evaluate(Reader(path), scored, indices=spread(len(scored), count)).total

        assert self._stages is not None
        if not (before := score()).samples:
            raise ValueError(f"int8 needs crops that can be read and scored, but {scored!r} has none")
        self._write(self._stages._replace(encoder=quantised(self._stages.encoder, calibration)), path)
        return Int8Cost(before.samples, before.accuracy, score().accuracy)

    def _write(self, stages: "Stages", path: Path) -> None:
        from .onnx_graph import joined

        whole: Any = joined(stages, self.transcriber)
        whole.producer_name, whole.producer_version, whole.doc_string = (
            "fastmsf",
            __version__,
            signature("export"),
        )
        for key, value in self.metadata.items():
            whole.metadata_props.add(key=key, value=value)
        path.write_bytes(whole.SerializeToString())


def verify(path: StrPath, transcriber: Transcriber) -> float:
    """The largest difference in confidence between an ONNX file and PyTorch. Raises if they disagree."""
    module = Exported(on_the_cpu(transcriber, fold=False))
    model, largest = module.transcriber.model, 0.0
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    for texts in _CHECK_BATCHES if model.preprocessing.any_width else _CHECK_BATCHES[:1]:
        images = model.preprocess(map(_drawn, texts))
        with torch.no_grad():
            wanted = module(images)
        for count in (len(images), 1):
            ids, confidences = map(torch.from_numpy, session.run(None, {"images": images[:count].numpy()}))
            differs = ids != wanted[0][:count]
            # Rounding may settle a tie the other way, and that word is then compared only up to the tie.
            comparable = differs.cumsum(1) - differs.long() == 0
            difference = ((confidences - wanted[1][:count]).abs() * comparable).max().item()
            if not difference <= _TOLERANCE or differs.any(1).sum() > 1:
                raise ValueError(
                    f"the exported model was not kept: ONNX Runtime read {model.decode(ids)} where PyTorch "
                    f"read {model.decode(wanted[0][:count])}, with confidences off by {difference:.1e}"
                )
            largest = max(largest, difference)
    return largest


def _drawn(text: str) -> Image.Image:
    font = ImageFont.load_default(32)
    image = Image.new("L", (round(font.getlength(text)) + 8, 44), 230)
    ImageDraw.Draw(image).text((4, 2), text, 30, font)
    return image


def _calibration_crops(model: Recogniser, crops: WordDataset) -> list[NDArray[np.uint8]]:
    chosen = []
    for index in spread(len(crops), CALIBRATION_CROPS):
        with suppress(*SAMPLE_FAULTS):
            chosen.append(model.preprocessing.resize(open_image(crops.image(index))))
    return chosen
