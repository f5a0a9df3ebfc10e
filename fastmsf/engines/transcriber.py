"""From a batch of images to ids: the tensor half of reading, which is also what is captured and exported."""

from typing import TYPE_CHECKING, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..charset import END, describe
from ..nn.text_head import surest
from ..nn.word_order import visual_steps

if TYPE_CHECKING:
    from ..models.recogniser import Recogniser

DECODERS = ("greedy", "both", "ctc")


class Transcript(NamedTuple):
    """Words in reading order. Each has an `END`; ids and log-probabilities are zero after it."""

    ids: Tensor  # (batch, max_length + 1)
    log_probs: Tensor  # (batch, max_length + 1): they sum to the word's
    attention: Tensor  # (batch, max_length + 1, rows, columns); CTC's has one row
    cells: Tensor  # what the head read


class Transcriber(nn.Module):
    """`model` with one way of decoding; `Reader` describes the choices."""

    allowed: Tensor | None

    def __init__(self, model: "Recogniser", decoder: str | None = None, allowlist: str | None = None) -> None:
        super().__init__()
        directions = model.head.decoder.directions
        self.decoder = decoder or DECODERS[directions - 1]
        if self.decoder not in DECODERS:
            raise ValueError(f"decoder must be one of {', '.join(DECODERS)}, but got {decoder!r}")
        if self.decoder == "both" and directions == 1:
            raise ValueError('decoder "both" needs a bidirectional model, and this one reads one way')
        if self.decoder == "ctc" and model.head.ctc is None:
            raise ValueError('decoder "ctc" needs a CTC head, and this model was built with ctc_weight=0')
        self.model = model
        self.register_buffer("allowed", None if allowlist is None else _allowed_ids(model, allowlist))

    def forward(self, images: Tensor) -> Transcript:
        cells, head = self.model.features(images), self.model.head
        if self.decoder == "ctc":
            return self._best_path(cells)
        greedy = head.decoder.greedy(cells, head.steps, self.allowed, 2 if self.decoder == "both" else 1)
        ids, log_probs, attention = surest(greedy, greedy.ids, greedy.log_probs, greedy.attention)
        return Transcript(ids, log_probs, attention.unflatten(2, cells.shape[1:3]), cells)

    def _best_path(self, cells: Tensor) -> Transcript:
        """CTC's likeliest class in each column. `END` stands for the columns that start no symbol."""
        head = self.model.head
        scores = head.ctc_logits(cells).float().log_softmax(2)
        path = (scores if self.allowed is None else scores.masked_fill(~self.allowed, -torch.inf)).argmax(2)
        path_scores = scores.gather(2, path[..., None])[..., 0]
        starts = (path != END) & (path != F.pad(path[:, :-1], (1, 0), value=END))
        place, step = starts.long().cumsum(1) - 1, torch.arange(head.steps, device=path.device)
        starts = starts & (place < head.steps - 1)
        place = torch.where(starts, place, starts.long().sum(1, keepdim=True))
        belongs = place[:, None] == step[:, None]  # (batch, steps, columns)
        if head.writing_directions is not None:
            order = visual_steps((belongs * (path * starts)[:, None]).sum(2), head.writing_directions)
            belongs = place[:, None] == order[..., None]
        ids = (belongs * (path * starts)[:, None]).sum(2)
        log_probs = torch.where(belongs, path_scores[:, None], 0).sum(2)
        return Transcript(ids, log_probs, belongs[:, :, None].float(), cells)


def _allowed_ids(model: "Recogniser", allowlist: str) -> Tensor:
    symbols = model.tokenizer.normalise("".join(allowlist))
    if not symbols:
        raise ValueError("the allowlist is empty")
    if unknown := [symbol for symbol in symbols if symbol not in model.tokenizer.ids]:
        raise ValueError(f"the allowlist has {describe(unknown[0])}, which is not in the model's charset")
    allowed = torch.zeros(model.tokenizer.classes, dtype=torch.bool)
    allowed[[END, *map(model.tokenizer.ids.__getitem__, symbols)]] = True
    return allowed.to(model.device)
