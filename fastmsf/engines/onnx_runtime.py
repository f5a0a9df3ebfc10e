"""The engine that runs an exported file in ONNX Runtime, on a CPU and without torch."""

import json
import os
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime

from .. import pretrained
from .._plumbing.cores import usable_cores
from .._plumbing.files import StrPath
from ..charset import Tokenizer
from ..images import Preprocessing
from .interface import Allowed, Encoded, Engine, Spelling, allowed_ids, spellings
from .onnx_parts import DECODER, ENCODER, OnnxFile, Part

if TYPE_CHECKING:
    from ..models import Recogniser

_FATAL = 4  # errors are raised, so logging them too would only repeat them


class OnnxEngine(Engine):
    """Runs a named model's file, or one that `fastmsf export` wrote.

    A file without parts (see `onnx_parts`) is run whole. It gives its own decoder's text and nothing else.
    """

    def __init__(self, model: StrPath) -> None:
        self._source, self.name = model, os.fspath(model)
        path = pretrained.onnx_path(model) if pretrained.is_name(model) else Path(model)
        if not path.is_file():
            raise FileNotFoundError(f"no such model file: {path}")
        try:
            self._file = OnnxFile(path.read_bytes())
            metadata = self.metadata = self._file.metadata
            self.tokenizer = Tokenizer(list(metadata["charset"]), int(metadata["max_length"]))
            self.preprocessing = Preprocessing.from_json(metadata["preprocessing"])
            self._heads: dict[str, Any] = json.loads(metadata.get("heads", "{}"))
        except KeyError as error:
            raise ValueError(f"{path} was not exported by fastmsf: its metadata has no {error}") from None
        except ValueError as error:
            raise ValueError(f"{path} is damaged or needs a newer fastmsf: {error}") from error
        encoder = self._file.cut(ENCODER) if self._heads else None
        self._is_whole = encoder is None
        if self._is_whole:
            self._heads = {"directions": 1, "ctc": False, "orientation": False}
        self._encoder = self._session(encoder or self._file.data)
        self._decoder: Any = None  # lines and sure words never need it
        self._opening = threading.Lock()
        self.directions, self.has_ctc = self._heads["directions"], self._heads["ctc"]
        self._all_ids = np.ones(self.tokenizer.classes, np.bool_)

    @cached_property
    def model(self) -> "Recogniser | None":
        return pretrained.load(self._source) if pretrained.is_name(self._source) else None

    def chosen_decoder(self, decoder: str | None) -> str:
        if self._is_whole and decoder not in (None, "auto"):
            raise self._too_old("another decoder")
        return super().chosen_decoder(decoder or self._heads.get("decoder"))

    def allowed_ids(self, allowlist: str | None) -> Allowed:
        """An allowlist that was exported with the file holds unless another is given."""
        if self._is_whole and allowlist is not None:
            raise self._too_old("an allowlist")
        return allowed_ids(self.tokenizer, self._heads.get("allowlist") if allowlist is None else allowlist)

    def check_can_score(self, purpose: str) -> None:
        if self._is_whole:
            raise self._too_old(purpose)
        super().check_can_score(purpose)

    def encode(self, crops: Sequence[Any], columns: bool) -> Encoded:
        batch = np.stack(
            [crop if isinstance(crop, np.ndarray) else crop.float().numpy(force=True) for crop in crops]
        )
        images = np.ascontiguousarray(batch.transpose(0, 3, 1, 2), np.float32)
        if batch.dtype == np.uint8:
            images /= 127.5
            images -= 1
        outputs = [*map(np.concatenate, zip(*map(self._encode, self.pieces(images)), strict=True))]
        if self._is_whole:
            return Encoded(outputs, None, None)
        cells, scores, upside_down = outputs
        return Encoded(
            cells, scores if columns else None, upside_down if self._heads["orientation"] else None
        )

    def attend(
        self, cells: Any, rows: Sequence[int], directions: int, allowed: Allowed
    ) -> list[list[Spelling]]:
        if self._is_whole:
            ids, confidences = (part[None, rows] for part in cells)
            return spellings(ids, np.log(np.maximum(confidences, np.finfo(np.float32).tiny)))
        with self._opening:
            self._decoder = self._decoder or self._session(self._file.cut(DECODER))
        ids, log_probs = _run(
            self._decoder, DECODER, cells[rows], self._all_ids if allowed is None else allowed
        )
        return spellings(ids[:directions], log_probs[:directions])

    def _encode(self, images: Any) -> Any:
        if self._is_whole:
            return self._encoder.run(["ids", "confidences"], {"images": images})
        return _run(self._encoder, ENCODER, images)

    def _session(self, data: bytes | None) -> Any:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL
        # Its own default ignores the CPU affinity, and torch follows OMP_NUM_THREADS.
        wanted = os.environ.get("OMP_NUM_THREADS", "")
        options.intra_op_num_threads = int(wanted) if wanted.isdecimal() else min(usable_cores(), 8)
        # Threads that spin after a run take the cores that the other session and the file decoder need.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no narrower base
            raise ValueError(f"{self.name} is damaged or needs a newer ONNX Runtime: {error}") from error

    def _too_old(self, purpose: str) -> ValueError:
        return ValueError(
            f"{self.name} gives only its own reading, as fastmsf 0.1 wrote it or another tool rewrote it; "
            f"export the model again to use {purpose}"
        )


def _run(session: Any, part: Part, *inputs: Any) -> Any:
    return session.run(
        None, {part.prefix + name: value for name, value in zip(part.inputs, inputs, strict=True)}
    )
