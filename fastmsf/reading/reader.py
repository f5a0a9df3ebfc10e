"""From pictures to text."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from .._plumbing.files import StrPath
from ..engines import Engine, open_engine
from ..images import Picture, Region, UnreadableImage
from ..pretrained import DEFAULT
from .choosing import Chooser
from .crops import Crop, CropLoader
from .detection import Detector
from .looks import Looker
from .photos import read_photo
from .result import Reading
from .second_look import look_again, recover_colours
from .turning import turn_upright

if TYPE_CHECKING:
    import torch

    from ..engines.transcriber import Transcript
    from ..models import Recogniser

_ENGINE_OPTIONS = ("device", "autocast", "capture", "snapshot")


class Reader:
    """Reads words and lines. Threads can share it.

    Args:
        model: a name such as "bundled", a .safetensors or .onnx file, or a module. An .onnx file, and a
            name on the CPU, run in ONNX Runtime and never import torch.
        decoder: "greedy" (attention, left to right), "both" (the likelier of two directions), "ctc" (one
            pass), or "auto", the default: for a model of any width that is CTC, with attention where a word
            is unsure, and for other models it is "both" or "greedy".
        allowlist: the only symbols that may be read.
        lexicon: the only words that may be read: a list, or a UTF-8 file with a word a line.
        pattern: a regular expression that the whole text must match.
        top: how many texts to give for each crop. All but the first are its `alternatives`.
        turn: also try tall crops turned both ways, and upside-down ones turned over.
        second_look: read unsure crops again from other views, and vote.
        batch_size: the most crops that are read together; by default, a number that suits the device.
        on_error: is given each `UnreadableImage`, which then gets no reading. By default it is raised.
        device: where a name or a .safetensors file runs; the CPU by default.
        autocast: `torch.bfloat16` or `torch.float16` to compute in half precision, in PyTorch.
        capture: False never replays CUDA graphs.
        snapshot: a module is read through a private copy that is tuned for inference. False uses the module
            itself, until enough has been read to repay a copy.
    """

    def __init__(
        self,
        model: "Recogniser | StrPath | Engine" = DEFAULT,
        *,
        decoder: str | None = None,
        allowlist: str | None = None,
        lexicon: StrPath | Iterable[str] | None = None,
        pattern: str | re.Pattern[str] | None = None,
        top: int = 1,
        turn: bool = True,
        second_look: bool = True,
        batch_size: int | None = None,
        on_error: Callable[[UnreadableImage], None] | None = None,
        device: "torch.device | str | None" = None,
        autocast: "torch.dtype | None" = None,
        capture: bool = True,
        snapshot: bool = True,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, but got {batch_size}")
        if isinstance(lexicon, Iterator):
            lexicon = list(lexicon)
        self.engine = engine = open_engine(model, device, autocast, capture, snapshot)
        self.tokenizer, self.charset = engine.tokenizer, engine.tokenizer.charset
        self.max_length = engine.tokenizer.max_length
        self.batch_size, self.on_error = batch_size or engine.batch_size, on_error
        self.options: dict[str, Any] = {
            "decoder": decoder,
            "allowlist": allowlist,
            "lexicon": lexicon,
            "pattern": pattern,
            "top": top,
            "turn": turn,
            "second_look": second_look,
            "batch_size": batch_size,
            "on_error": on_error,
        }
        chooses = lexicon is not None or pattern is not None or top != 1
        self._looker = Looker(engine, decoder, allowlist, batch_size, columns=chooses)
        self._chooser = Chooser(self._looker, allowlist, lexicon, pattern, top)
        self._loader = CropLoader(engine.preprocessing)

    def with_options(self, **options: Any) -> "Reader":
        """A reader that shares this one's loaded model, with some options replaced."""
        if fixed := [name for name in _ENGINE_OPTIONS if name in options]:
            raise TypeError(f"{fixed[0]} is fixed when a Reader is made, so it cannot be changed here")
        return Reader(self.engine, **self.options | options) if options else self

    def read(self, pictures: Picture | Iterable[Picture], **options: Any) -> list[Reading]:
        """Read one picture, a folder, any iterable of them, or a batch from `preprocess`.

        `options` replace the reader's own for this call.
        """
        return list(self.with_options(**options).stream(pictures))

    def stream(self, pictures: Picture | Iterable[Picture]) -> Iterator[Reading]:
        """As `read`, but lazily and in flat memory."""
        for batch in self._loader.batches(pictures, self.batch_size):
            readings = iter(self._readings([crop for crop in batch if isinstance(crop, Crop)]))
            for item in batch:
                if isinstance(item, Crop):
                    yield next(readings)
                elif self.on_error is None:
                    raise item
                else:
                    self.on_error(item)

    def read_photo(
        self,
        photo: Picture,
        regions: Iterable[Region] | None = None,
        *,
        detector: Detector | None = None,
        **options: Any,
    ) -> list[Reading]:
        """A reading for each of `regions`, in order; or, without them, for the text found, in reading order.

        A region is a box (left, top, right, bottom) or a polygon [[x, y], ...]. `detector` is any function
        from a PIL image to regions. `options` replace the reader's own for this call.
        """
        return read_photo(self.with_options(**options).read, photo, regions, detector)

    @property
    def model(self) -> "Recogniser | None":
        """The network in PyTorch, or None for an .onnx file. A named model is loaded when first asked for."""
        return self.engine.model

    def transcribe(self, images: "torch.Tensor") -> "Transcript":
        """The ids and the attention behind one plain look at a batch from `preprocess`. It needs `model`."""
        from ..engines.transcriber import transcribe

        if self.model is None:
            raise ValueError(f"{self.engine.name} does not give its attention; use the model's checkpoint")
        return transcribe(self.model, images, self.options["decoder"], self.options["allowlist"])

    def _readings(self, crops: list[Crop]) -> list[Reading]:
        cases = self._looker.first_look(crops)
        if self.options["second_look"]:
            recover_colours(self._looker, cases)
        if self.options["turn"]:
            turn_upright(self._looker, cases)
        if self.options["second_look"]:
            look_again(self._looker, cases)
        return self._chooser.readings(cases)
