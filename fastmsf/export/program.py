"""A model, decoding included, as modules of standard operators and as a `torch.export` program."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..charset import END
from ..engines.inference import frozen_copy
from ..engines.interface import ATTENTION_COLUMNS
from ..engines.transcriber import Transcriber, best_path, column_scores
from ..models import Recogniser
from ..nn.text_head import surest
from ..ops.greedy import Greedy, exports_a_loop

DYNAMIC = torch.export.Dim.DYNAMIC
_ENDLESS = -30.0


class Exported(nn.Module):
    """Images in [-1, 1] to ids and their probabilities in three stages, or one `stage` of them alone."""

    def __init__(self, transcriber: Transcriber, stage: str = "whole") -> None:
        super().__init__()
        self.transcriber, self.stage = transcriber, stage

    def forward(self, *inputs: Tensor) -> Any:
        return getattr(self, self.stage)(*inputs)

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Images in [-1, 1] to cells, CTC's log-probabilities, and the log odds of being upside down."""
        model = self.transcriber.model
        cells = model.features(images)
        columns, upside_down = column_scores(model.head, cells)
        return cells, columns.clone(), upside_down  # an exported output may not be another one too

    def decode(self, cells: Tensor, allowed: Tensor | None) -> tuple[Tensor, Tensor]:
        """Cells to the ids and log-probabilities of each attention decoder: (directions, batch, steps)."""
        head = self.transcriber.model.head
        steps = head.steps
        if self.transcriber.decoder == "auto" and not exports_a_loop():
            steps = min(steps, ATTENTION_COLUMNS + 2)  # each is unrolled, and a word needs no more
        greedy = head.decoder.greedy(cells, steps, allowed, self.transcriber.directions, details=False)
        if not self.transcriber.model.preprocessing.any_width:
            return greedy.ids, greedy.log_probs
        ids, log_probs = (F.pad(part, (0, head.steps - steps)) for part in greedy[:2])
        # As `decoder_steps` has it, a text ends with its columns. One that would go on is surely wrong.
        beyond = torch.arange(head.steps) - cells.shape[2]
        log_probs = torch.where((beyond == 0) & (ids != END), _ENDLESS, log_probs)
        return torch.where(beyond < 0, ids, END), torch.where(beyond <= 0, log_probs, 0)

    def choose(
        self, columns: Tensor, ids: Tensor | None = None, log_probs: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The heads' results to one text's ids, and the probability of each (1 after the end)."""
        decoder, results = self.transcriber.decoder, []
        if ids is not None and log_probs is not None:
            results.append(surest(Greedy(ids, log_probs, ids, ids), ids, log_probs))
        if decoder in ("auto", "ctc"):
            results.append([*best_path(self.transcriber.model.head, columns, self.transcriber.allowed)[:2]])
        ids, log_probs = results[0]
        if decoder == "auto":
            is_line = ids.new_full((), columns.shape[1]) > ATTENTION_COLUMNS
            ids, log_probs = (torch.where(is_line, line, word) for word, line in zip(*results, strict=True))
        return ids, log_probs.exp()

    def whole(self, images: Tensor) -> tuple[Tensor, Tensor]:
        transcriber = self.transcriber
        cells, columns, _ = self.encode(images)
        if transcriber.decoder == "auto":  # a line's attention is thrown away, so it sees only the start
            cells = cells.index_select(2, torch.arange(torch.sym_min(cells.shape[2], ATTENTION_COLUMNS)))
        attended = self.decode(cells, transcriber.allowed) if transcriber.directions else ()
        return self.choose(columns, *attended)


def on_the_cpu(transcriber: Transcriber, *, fold: bool) -> Transcriber:
    """A frozen float32 copy. Its weights are contiguous, which leaves layouts to the runtime."""
    frozen = frozen_copy(transcriber, fold=fold)
    frozen.to("cpu", torch.float32, memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    return frozen


def example_images(model: Recogniser) -> tuple[Tensor, dict[int, Any]]:
    """A batch to trace with, and its axes that may vary."""
    steps = model.preprocessing
    images = torch.zeros(3, steps.channels, steps.height, steps.widths[0])
    return images, dict.fromkeys((0, 3) if steps.any_width else (0,), DYNAMIC)


def export_program(
    model: Recogniser, *, decoder: str | None = None, allowlist: str | None = None
) -> torch.export.ExportedProgram:
    """A CPU program of standard operators, for any batch from `preprocess`: images to (ids, confidences)."""
    module = Exported(on_the_cpu(Transcriber(model, decoder, allowlist), fold=True))
    images, axes = example_images(model)
    with torch.no_grad(), keeping_width_free(model):
        return torch.export.export(module, (images,), dynamic_shapes=((axes,),))


@contextmanager
def keeping_width_free(model: Recogniser) -> Iterator[None]:
    """Keeps tracing from fixing the width to the example's, for a model that takes any."""
    if not model.preprocessing.any_width:
        yield
        return
    # The compiler traces loops, and its cached checks of an earlier export's sizes would bind this one.
    torch.compiler.reset()
    with ExitStack() as stack:
        with suppress(ImportError, AttributeError):  # without this patch, torch 2.14 unrolls an LSTM
            from torch.export._patches import register_lstm_while_loop_decomposition

            # The operator remembers how an earlier export ran it, and the patch leaves that as it is.
            forget = torch.ops.aten.lstm.input._dispatch_cache.clear
            stack.callback(forget)
            stack.enter_context(register_lstm_while_loop_decomposition())
            forget()
        yield
