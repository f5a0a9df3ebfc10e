"""The engine that runs a module. On CUDA it replays graphs."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from .._plumbing.graphs import Graphs
from ..images import to_unit_range
from ..nn.word_order import word_lengths
from ..ops.backend import current_backend
from .inference import evaluating, tuned_copy
from .interface import Allowed, Encoded, Engine, Spelling, spellings
from .transcriber import column_scores, decoder_steps

if TYPE_CHECKING:
    from ..models import Recogniser

_CPU_BATCH, _GPU_BATCH = 128, 1024
# How many full batches repay the time that a snapshot takes to make.
_BATCHES_BEFORE_SNAPSHOT = 2

_Outputs = tuple[Tensor, ...]


class TorchEngine(Engine):
    """`Reader` describes the arguments."""

    has_score = True

    def __init__(
        self, model: "Recogniser", autocast: torch.dtype | None, capture: bool, snapshot: bool
    ) -> None:
        if autocast not in (None, torch.bfloat16, torch.float16):
            raise ValueError(f"autocast must be torch.bfloat16, torch.float16 or None, but got {autocast!r}")
        self._model, self.device, self.autocast, self.capture = model, model.device, autocast, capture
        self.tokenizer, self.preprocessing = model.tokenizer, model.preprocessing
        self.directions, self.has_ctc = model.head.decoder.directions, model.head.ctc is not None
        self.batch_size = _CPU_BATCH if self.device.type == "cpu" else _GPU_BATCH
        self.batch_pixels = self.batch_size * 32 * 100
        self._graphs: dict[str, Graphs[_Outputs]] = {}  # once the weights are a private copy
        self._images_read = 0
        self._lock = threading.Lock()  # graphs own their buffers, so threads must take turns
        if snapshot:
            self._take_snapshot()

    @property
    def model(self) -> "Recogniser":
        return self._model

    def encode(self, crops: Sequence[Any], columns: bool) -> Encoded:
        if not self._graphs and self._images_read >= _BATCHES_BEFORE_SNAPSHOT * self.batch_size:
            self._take_snapshot()
        self._images_read += len(crops)
        with self._inference():
            batch = (
                torch.stack([*crops]) if isinstance(crops[0], Tensor) else torch.from_numpy(np.stack(crops))
            )
            batch = batch.to(self.device).permute(0, 3, 1, 2)
            images = batch.float() if batch.is_floating_point() else to_unit_range(batch)
            outputs = [self._run(self._encode, piece) for piece in self.pieces(images)]
            cells, scores, upside_down = (
                outputs[0] if len(outputs) == 1 else map(torch.cat, zip(*outputs, strict=True))
            )
        return Encoded(
            cells,
            scores.numpy(force=True) if columns else None,
            None if self._model.head.orientation is None else upside_down.numpy(force=True),
        )

    def attend(
        self, cells: Tensor, rows: Sequence[int], directions: int, allowed: Allowed
    ) -> list[list[Spelling]]:
        with self._inference():
            masks = [] if allowed is None else [torch.from_numpy(allowed).to(self.device)]
            chosen = cells if len(rows) == len(cells) else cells[list(rows)]
            outputs = self._run(self._both_ways if directions == 2 else self._one_way, chosen, *masks)
        ids, log_probs = (part.numpy(force=True).swapaxes(0, 1) for part in outputs)
        return spellings(ids, log_probs)

    def score(self, cells: Tensor, rows: Sequence[int], texts: Sequence[list[int]]) -> list[Spelling]:
        steps = max(map(len, texts)) + 1
        with self._inference():
            ids = torch.tensor([text + [0] * (steps - len(text)) for text in texts], device=self.device)
            nll = self._model.head.teach(cells[list(rows)], ids, word_lengths(ids))[1].float()
            forwards, totals = (-nll[0]).tolist(), (-nll.sum(2).mean(0)).tolist()
        return [
            Spelling(text, scores[: len(text)], total)
            for text, scores, total in zip(texts, forwards, totals, strict=True)
        ]

    def _encode(self, images: Tensor) -> _Outputs:
        cells = self._model.features(images)
        return cells, *column_scores(self._model.head, cells)

    def _one_way(self, cells: Tensor, allowed: Tensor | None = None, directions: int = 1) -> _Outputs:
        greedy = self._model.head.decoder.greedy(
            cells, decoder_steps(self._model, cells), allowed, directions, details=False
        )
        return greedy.ids.transpose(0, 1), greedy.log_probs.float().transpose(0, 1)

    def _both_ways(self, cells: Tensor, allowed: Tensor | None = None) -> _Outputs:
        return self._one_way(cells, allowed, 2)

    def _run(self, function: Callable[..., _Outputs], batch: Tensor, *others: Tensor) -> _Outputs:
        """`function`'s outputs, which like `batch` are led by the crops."""
        graphs = self._graphs.get(function.__name__)
        if graphs is None or not graphs.replays_on(self.device):
            return function(batch, *others)
        # Padded to a power of four, so that a few graphs serve every batch.
        count = len(batch)
        size = 4 ** (((count - 1).bit_length() + 1) // 2)
        if size > 2 * count > 64:  # large batches would waste too much
            size //= 2
        if size > count:
            batch = torch.cat([batch, batch[:1].expand(size - count, *batch.shape[1:])])
        with self._lock:
            return tuple(part[:count].clone() for part in graphs(batch, *others, variant=current_backend()))

    @contextmanager
    def _inference(self) -> Iterator[None]:
        mode = nullcontext() if self._graphs else evaluating(self._model)
        # A caller's autocast must not change a reading, and its cache of weights must stay out of graphs.
        precision = torch.autocast(
            self.device.type, self.autocast, self.autocast is not None, cache_enabled=False
        )
        with mode, torch.inference_mode(), precision:
            yield

    def _take_snapshot(self) -> None:
        with torch.inference_mode(False):
            self._model = tuned_copy(self._model, self.device, self.autocast)
        functions: list[Callable[..., _Outputs]] = [self._encode, self._one_way, self._both_ways]
        self._graphs = {function.__name__: Graphs(function, enabled=self.capture) for function in functions}
