"""From pictures to text."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .._plumbing.files import StrPath
from .._plumbing.graphs import Graphs, can_capture
from ..engines.inference import evaluating, tuned_copy
from ..engines.transcriber import Transcriber, Transcript
from ..images import Picture, UnreadableImage, to_unit_range
from .crops import TURNS, Crop, CropLoader

if TYPE_CHECKING:
    from ..models.recogniser import Recogniser

# The most images and pixels in a batch. On a CPU, larger ones fall out of the cache.
_CPU_BATCH, _GPU_BATCH = (64, 256 * 32 * 100), (1024, 1024 * 32 * 100)
# How many full batches repay the time that a snapshot takes to make.
_BATCHES_BEFORE_SNAPSHOT = 4
# A turned "1" reads as a very sure "-", so a turned view must hold a word.
_SHORTEST_TURNED_WORD = 3


@dataclass(frozen=True, slots=True)
class Reading:
    """What one picture says."""

    text: str
    confidence: float
    """The probability of the whole word, its end included, before any allowlist or lexicon."""
    character_confidences: tuple[float, ...] = ()
    truncated: bool = False
    """The word reached `max_length`, so it may go on."""
    turned: int = 0
    """The degrees anticlockwise by which a tall crop was turned."""
    path: str | None = None


class Reader:
    """Reads with a private copy of `model` that is tuned for inference; on CUDA it replays graphs.

    Args:
        decoder: "greedy" (left to right), "both" (the likelier of two directions, and the default
            where the model has them) or "ctc" (one pass).
        allowlist: the only symbols that may be read.
        lexicon: the only words that may be read: a list, or a UTF-8 file with a word a line.
        turn: also try tall crops turned both ways, and keep the surest reading.
        autocast: `torch.bfloat16` or `torch.float16` to compute in half precision.
        batch_size: by default, one that suits the device and the image size.
        on_error: is given each `UnreadableImage`, which then gets no reading. By default it is raised.
        snapshot: False uses the model itself, until enough has been read to repay a copy.
    """

    def __init__(
        self,
        model: "Recogniser",
        *,
        decoder: str | None = None,
        allowlist: str | None = None,
        lexicon: StrPath | Iterable[str] | None = None,
        turn: bool = True,
        autocast: torch.dtype | None = None,
        batch_size: int | None = None,
        on_error: Callable[[UnreadableImage], None] | None = None,
        snapshot: bool = True,
    ) -> None:
        if autocast not in (None, torch.bfloat16, torch.float16):
            raise ValueError(f"autocast must be torch.bfloat16, torch.float16 or None, but got {autocast!r}")
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, but got {batch_size}")
        self.charset, self.device = model.charset, model.device
        self.transcriber = Transcriber(model, decoder, allowlist)
        self.lexicon = None
        if lexicon is not None:
            from .lexicon import prepared_lexicon

            self.lexicon = prepared_lexicon(lexicon, model.tokenizer, allowlist)
        self.loader = CropLoader(model.preprocessing, turn)
        images, pixels = _CPU_BATCH if self.device.type == "cpu" else _GPU_BATCH
        self.batch_size = batch_size or min(max(pixels // math.prod(model.image_size), 1), images)
        self.autocast, self.on_error = autocast, on_error
        self._graphs: Graphs[Transcript] | None = None
        self._images_read = 0
        # Graphs own their buffers, so threads must take turns.
        self._lock = threading.Lock() if can_capture(self.device) else nullcontext()
        if snapshot:
            self._take_snapshot()

    def read(self, pictures: Picture | Iterable[Picture]) -> list[Reading]:
        """Read one picture, a folder, any iterable of them, or a batch from `preprocess`."""
        return list(self.stream(pictures))

    def stream(self, pictures: Picture | Iterable[Picture]) -> Iterator[Reading]:
        """As `read`, but lazily and in flat memory."""
        if self._is_preprocessed(pictures):
            assert isinstance(pictures, Tensor)
            for images in pictures.split(self.batch_size):
                yield from self._readings(images.to(self.device, torch.float32))
            return
        for crops in self.loader.batches(pictures, self.batch_size):
            readings = []
            if len(pixels := self.loader.stack(crops)):
                for part in torch.from_numpy(pixels).to(self.device).split(self.batch_size):
                    readings += self._readings(to_unit_range(part))
            yield from self._one_a_crop(crops, iter(readings))

    def transcribe(self, images: Tensor) -> Transcript:
        """The tensors behind the free readings of a batch from `preprocess`."""
        with self._inference():
            return self.transcriber.forward(images)

    def _is_preprocessed(self, pictures: object) -> bool:
        shape = (self.loader.preprocessing.channels, *self.loader.preprocessing.image_size)
        if (
            not isinstance(pictures, Tensor)
            or pictures.shape[1:] != shape
            or not pictures.is_floating_point()
        ):
            return False
        # Anything out of range goes the usual way, which says what is wrong with it.
        return len(pictures) > 0 and torch.linalg.vector_norm(pictures, torch.inf).item() <= 1

    def _one_a_crop(self, crops: list[Crop], readings: Iterator[Reading]) -> Iterator[Reading]:
        for crop in crops:
            if crop.error is not None:
                if self.on_error is None:
                    raise crop.error
                self.on_error(crop.error)
                continue
            best, turned = next(readings), 0
            for degrees in list(TURNS)[1 : len(crop.views)]:
                other = next(readings)
                if len(other.text) >= _SHORTEST_TURNED_WORD and other.confidence > best.confidence:
                    best, turned = other, degrees
            yield replace(best, turned=turned, path=crop.path) if turned or crop.path else best

    def _readings(self, images: Tensor) -> list[Reading]:
        count = len(images)
        if self._graphs is None and self._images_read >= _BATCHES_BEFORE_SNAPSHOT * self.batch_size:
            self._take_snapshot()
        self._images_read += count
        model = self.transcriber.model
        with self._lock, self._inference():
            transcript = self._run(images)
            texts, log_probs = model.decode(transcript.ids[:count]), transcript.log_probs[:count].cpu()
            if self.lexicon is not None:
                texts, log_probs = self.lexicon.choose(model, transcript.cells, texts, log_probs)
        confidences = log_probs.sum(1).exp().tolist()
        steps = log_probs[:, : max(map(len, texts))].exp().tolist()
        return [
            Reading(text, confidence, tuple(characters[: len(text)]), len(text) >= model.max_length)
            for text, confidence, characters in zip(texts, confidences, steps, strict=True)
        ]

    def _run(self, images: Tensor) -> Transcript:
        if self._graphs is None or not can_capture(self.device):
            return self.transcriber.forward(images)
        # Padded to a power of four, so that a few graphs serve every batch.
        size = min(4 ** (((len(images) - 1).bit_length() + 1) // 2), self.batch_size)
        if size > len(images):
            images = torch.nn.functional.pad(images, (0, 0, 0, 0, 0, 0, 0, size - len(images)))
        return self._graphs(images)

    @contextmanager
    def _inference(self) -> Iterator[None]:
        mode = evaluating(self.transcriber.model) if self._graphs is None else nullcontext()
        # A caller's autocast must not change a reading, and its cache of weights must stay out of graphs.
        precision = torch.autocast(
            self.device.type, self.autocast, self.autocast is not None, cache_enabled=False
        )
        with mode, torch.inference_mode(), precision:
            yield

    def _take_snapshot(self) -> None:
        with torch.inference_mode(False):
            self.transcriber = tuned_copy(self.transcriber, self.device, self.autocast)
        self._graphs = Graphs(self.transcriber.forward)
