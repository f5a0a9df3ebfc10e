"""Writing a model as ONNX, and checking the file in ONNX Runtime."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .._plumbing.files import StrPath, replacing
from ..data import WordDataset
from ..data.synth import SyntheticWords
from ..engines.transcriber import Transcriber
from ..images import to_unit_range
from ..models import Recogniser
from .int8 import Int8Cost, quantise
from .program import Exported, export_program

OPSET = 18
_TOLERANCE = 1e-3
# Read as one batch, and the first alone too. The long ones show a decoder that stops too early.
_CHECK_WORDS = ("OK", "Exit", "2049", "Bakery", "restaurants", "Internationalisation", "COUNTERREVOLUTIONARY")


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
    """Write `export_program` as ONNX, if ONNX Runtime then reads as PyTorch does.

    With `int8`, the wide convolutions are quantised on those crops, if that keeps their accuracy.
    """
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if find_spec(name) is None]:
        raise ImportError(f'exporting needs {", ".join(missing)}: install the "export" extra')
    if Path(path).suffix != ".onnx":
        raise ValueError(f"the name of an ONNX file must end in .onnx, but got {path}")
    with replacing(path) as temporary:
        with _quietly():
            program = torch.onnx.export(
                export_program(model, decoder=decoder, allowlist=allowlist),
                input_names=["images"],
                output_names=["ids", "confidences"],
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                verbose=False,
            )
        assert program is not None
        _tidy(program.model)
        program.model.metadata_props.update(
            charset=model.charset,
            max_length=str(model.max_length),
            preprocessing=model.preprocessing.to_json(),
        )
        program.save(temporary, external_data=False)
        difference = verify(temporary, Transcriber(model, decoder, allowlist))
        return Checked(difference, None if int8 is None else quantise(temporary, model, int8))


def _tidy(model: Any) -> None:
    for graph in model.graphs():
        for node in graph:
            node.metadata_props.clear()  # stack traces, which hold the user's paths
        for name, value in list(graph.initializers.items()):
            if not value.uses():  # ONNX Runtime would warn about each on every load
                del graph.initializers[name]


def verify(path: StrPath, transcriber: Transcriber) -> float:
    """The largest difference in confidence between an ONNX file and PyTorch. Raises if they disagree."""
    import onnxruntime

    model = transcriber.model
    words = [SyntheticWords(words=[word], verbatim=True) for word in _CHECK_WORDS]
    images = to_unit_range(
        torch.cat([word.batch(0, 1, model.image_size, model.channels)[0] for word in words])
    )
    with torch.no_grad():
        wanted = Exported(transcriber).on_the_cpu(fold=False)(images)
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    largest = 0.0
    for count in (len(images), 1):
        ids, confidences = map(torch.from_numpy, session.run(None, {"images": images[:count].numpy()}))
        differs = ids != wanted[0][:count]
        # Rounding may settle a tie the other way, and that word is then compared only up to the tie.
        comparable = differs.cumsum(1) - differs.long() == 0
        difference = ((confidences - wanted[1][:count]).abs() * comparable).max().item()
        if not difference <= _TOLERANCE or differs.any(1).sum() > 1:
            raise ValueError(
                f"the exported model was not kept: ONNX Runtime read {model.decode(ids)} where PyTorch read "
                f"{model.decode(wanted[0][:count])}, with confidences off by {difference:.1e}"
            )
        largest = max(largest, difference)
    return largest


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns about its own internals; `verify` is what decides."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
