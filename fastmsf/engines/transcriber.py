"""From a batch of images to ids in tensors alone: the steps that export and pictures share."""

from typing import TYPE_CHECKING, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..charset import END
from ..nn.text_head import TextHead, surest
from ..nn.word_order import visual_steps
from .inference import evaluating
from .interface import ATTENTION_COLUMNS, allowed_ids, chosen_decoder

if TYPE_CHECKING:
    from ..models.recogniser import Recogniser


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
        head, any_width = model.head, model.preprocessing.any_width
        self.model = model
        self.decoder = chosen_decoder(
            decoder, head.decoder.directions, head.ctc is not None, any_width, "this model"
        )
        self.directions = {"ctc": 0, "greedy": 1}.get(self.decoder, head.decoder.directions)
        allowed = allowed_ids(model.tokenizer, allowlist)
        self.register_buffer(
            "allowed", None if allowed is None else torch.from_numpy(allowed).to(model.device)
        )

    def forward(self, images: Tensor) -> Transcript:
        cells, head = self.model.features(images), self.model.head
        if self.decoder == "ctc" or (self.decoder == "auto" and cells.shape[2] > ATTENTION_COLUMNS):
            ids, log_probs, belongs = best_path(head, column_scores(head, cells)[0], self.allowed)
            return Transcript(ids, log_probs, belongs[:, :, None].float(), cells)
        greedy = head.decoder.greedy(cells, head.steps, self.allowed, self.directions)
        ids, log_probs, attention = surest(greedy, greedy.ids, greedy.log_probs, greedy.attention)
        return Transcript(ids, log_probs, attention.unflatten(2, cells.shape[1:3]), cells)


def best_path(head: TextHead, scores: Tensor, allowed: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """CTC's likeliest class in each column: ids, log-probabilities, and which columns each step has.

    `END` stands for the columns that start no symbol.
    """
    path = (scores if allowed is None else scores.masked_fill(~allowed, -torch.inf)).argmax(2)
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
    return ids, log_probs, belongs


def transcribe(model: "Recogniser", images: Tensor, decoder: str | None, allowlist: str | None) -> Transcript:
    with evaluating(model), torch.inference_mode():
        transcript: Transcript = Transcriber(model, decoder, allowlist)(images)
    return transcript


def column_scores(head: TextHead, cells: Tensor) -> tuple[Tensor, Tensor]:
    """CTC's log-probabilities and the log odds of being upside down. A missing head gives zeros."""
    nothing = cells.new_zeros(cells.shape[0], dtype=torch.float32)
    return (
        nothing if head.ctc is None else head.ctc_logits(cells).float().log_softmax(2),
        nothing if head.orientation is None else head.upside_down_logits(cells).float(),
    )


def decoder_steps(model: "Recogniser", cells: Tensor) -> int:
    """With any width, a crop holds no more symbols than columns, so a short one needs few steps."""
    return min(model.head.steps, cells.shape[2] + 1) if model.preprocessing.any_width else model.head.steps
