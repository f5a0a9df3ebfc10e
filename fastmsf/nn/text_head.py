"""From an encoder's cells to symbols and a loss: the end of both models."""

from typing import ClassVar, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..charset import END, Tokenizer
from ..ops.checks import accumulation_dtype, check_ids, check_shape
from ..ops.greedy import Greedy
from .other_heads import TrainOtherHeads
from .word_order import mirrored_steps, visual_steps, word_lengths, writing_directions

_IGNORED = -100
_ORIENTATION_WEIGHT = 0.1


class Output(NamedTuple):
    """What a model returns."""

    logits: Tensor  # (batch, steps, classes), in reading order; class 0 ends the word
    loss: Tensor | None = None  # this and the rest only when labels are given
    backward_logits: Tensor | None = None  # the second decoder's, also in reading order
    ctc_logits: Tensor | None = None  # (batch, columns, classes); class 0 is the blank


class Decoder(Protocol):
    """What `TextHead` needs of a decoder. A second direction reads each word backwards."""

    symbol_axes: ClassVar[dict[str, int]]
    """The parameters that have a row for each class, and on which axis."""
    directions: int

    @property
    def symbol_table(self) -> Tensor:
        """The embedding's weight."""

    def __call__(self, cells: Tensor, previous: Tensor) -> Tensor:
        """Logits (directions, batch, steps, classes), given the ids before each step."""

    def greedy(
        self, cells: Tensor, steps: int, allowed: Tensor | None, directions: int, details: bool = True
    ) -> Greedy: ...

    def classify(self, states: Tensor) -> Tensor:
        """Logits from `Greedy.states`."""


class TextHead(nn.Module):
    """A decoder and a CTC classifier over cells of shape (batch, rows, columns, width)."""

    symbol_axes: ClassVar[dict[str, int]] = {"ctc.weight": 0, "ctc.bias": 0}
    writing_directions: Tensor | None

    def __init__(
        self, tokenizer: Tokenizer, decoder: Decoder, width: int, ctc_weight: float, orientation: bool = False
    ) -> None:
        super().__init__()
        if not 0 <= ctc_weight < torch.inf:
            raise ValueError(f"ctc_weight must be zero or more, but got {ctc_weight!r}")
        self.classes, self.steps = tokenizer.classes, tokenizer.max_length + 1
        self.decoder = decoder
        self.ctc_weight = ctc_weight
        self.ctc = nn.Linear(width, self.classes) if ctc_weight else None
        self.orientation = nn.Linear(width, 1) if orientation else None
        self.register_buffer("writing_directions", writing_directions(tokenizer.charset), persistent=False)

    def forward(
        self, cells: Tensor, targets: Tensor | None = None, turned_cells: Tensor | None = None
    ) -> Output:
        """`turned_cells` are those of some crops turned over, to learn which way is up."""
        if targets is None:
            return Output(self._greedy_logits(cells))
        ids = targets.long().clamp(0, self.classes - 1)
        lengths = word_lengths(ids)
        # Raising would need a host sync, so a bad id or a missing END shows as a NaN loss.
        invalid = (ids != targets).any() | (lengths == ids.shape[1]).any()
        steps, directions = (lengths + 1).sum().clamp(min=1), self.decoder.directions
        logits, nll = self.teach(cells, ids, lengths)
        heads, losses = {"logits": logits[0]}, [nll.sum((1, 2)) / directions]
        if directions == 2:
            order = mirrored_steps(lengths, ids.shape[1])[..., None]
            heads["backward_logits"] = logits[1].gather(1, order.expand_as(logits[1]))
        if self.ctc is not None:
            heads["ctc_logits"] = self.ctc_logits(cells)
            ctc = ops.ctc_loss(heads["ctc_logits"], self.to_visual_order(ids), lengths)
            losses.append(self.ctc_weight * ctc.sum(0, keepdim=True))
        if turned_cells is not None:
            losses.append(_ORIENTATION_WEIGHT * steps * self.orientation_loss(cells, turned_cells)[None])
        terms, outputs = torch.cat(losses) / steps, list(heads.values())
        if self.training and terms.requires_grad and terms.shape[0] > 1:
            terms, *outputs = TrainOtherHeads.apply(terms, nll[0], steps * directions, steps, *outputs)
        loss = terms.sum() * torch.where(invalid, torch.nan, 1.0)
        return Output(loss=loss, **dict(zip(heads, outputs, strict=True)))

    def teach(self, cells: Tensor, ids: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Every direction's logits under teacher forcing, and each step's negative log-likelihood."""
        steps = ids.shape[1]
        wanted = ids[None]
        if self.decoder.directions == 2:
            wanted = torch.stack([ids, ids.gather(1, mirrored_steps(lengths, steps))])
        logits = self.decoder(cells, F.pad(wanted[..., :-1], (1, 0), value=END))
        wanted = wanted.masked_fill(torch.arange(steps, device=ids.device) > lengths[:, None], _IGNORED)
        flat = logits.flatten(0, 2).to(accumulation_dtype(logits))
        nll = F.cross_entropy(flat, wanted.flatten(), ignore_index=_IGNORED, reduction="none")
        return logits, nll.view(wanted.shape)

    def ctc_logits(self, cells: Tensor) -> Tensor:
        """(batch, columns, classes), in the order drawn; see `to_visual_order`."""
        if self.ctc is None:
            raise ValueError("this model has no CTC head: it was built with ctc_weight=0")
        logits: Tensor = self.ctc(cells.squeeze(1) if cells.shape[1] == 1 else cells.mean(1))
        return logits

    def upside_down_logits(self, cells: Tensor) -> Tensor:
        """(batch,): the log of the odds that a crop is upside down, were both ways equally common."""
        if self.orientation is None:
            raise ValueError("this model cannot tell which way is up: it was built with orientation=False")
        logits: Tensor = self.orientation(cells.mean((1, 2)))[:, 0]
        return logits

    def orientation_loss(self, upright: Tensor, upside_down: Tensor) -> Tensor:
        """The cross-entropy of `upside_down_logits` on two batches of cells, which weigh the same."""
        wrong = self.upside_down_logits(upright), -self.upside_down_logits(upside_down)
        upright_nll, turned_nll = (F.softplus(each.to(accumulation_dtype(each))).mean() for each in wrong)
        return (upright_nll + turned_nll) / 2

    def to_visual_order(self, ids: Tensor) -> Tensor:
        """Words as drawn from left to right, which is how CTC sees them. Its own inverse."""
        if self.writing_directions is None:
            return ids
        return ids.gather(1, visual_steps(ids, self.writing_directions))

    def check_targets(self, owner: str, targets: Tensor, images: Tensor) -> None:
        check_ids(owner, images, labels=targets)
        check_shape(owner, "labels", targets, images.shape[0], "steps")
        if targets.shape[1] > self.steps:
            raise ValueError(
                f"{owner}: labels are {targets.shape[1]} wide, but max_length + 1 is {self.steps}"
            )

    def describe_fault(self, targets: Tensor) -> str | None:
        """What is wrong with these ids, if anything. It waits for the device."""
        ends = (targets == END).cumsum(1) > 0
        if ((targets < 0) | (targets >= self.classes)).any():
            low, high = targets.aminmax()
            return (
                f"run from {low} to {high}, but the classes are 0 to {self.classes - 1}, so the loss is NaN"
            )
        if not ends[:, -1].all():
            return "have a row with no 0 to end it, so the loss is NaN"
        if (ends & (targets != END)).any():
            return "go on after a 0, which ends a label, so the rest is ignored; leave out any start token"
        return None

    def _greedy_logits(self, cells: Tensor) -> Tensor:
        greedy = self.decoder.greedy(cells, self.steps, None, self.decoder.directions)
        ids, logits = surest(greedy, greedy.ids, self.decoder.classify(greedy.states))
        step = torch.arange(self.steps, device=cells.device)
        after_end = step > word_lengths(ids)[:, None]
        only_end = torch.arange(self.classes, device=cells.device) == END
        return torch.where(after_end[..., None], only_end.to(logits.dtype), logits)


def surest(greedy: Greedy, *values: Tensor) -> list[Tensor]:
    """From tensors (directions, batch, steps, ...), the part of each more probable word, in reading order."""
    if greedy.ids.shape[0] == 1:
        return [value[0] for value in values]
    totals = greedy.log_probs.sum(2)
    backwards = (totals[1] > totals[0])[:, None]
    order = mirrored_steps(word_lengths(greedy.ids[1]), greedy.ids.shape[2])
    chosen = []
    for value in values:
        trailing = (...,) + (None,) * (value.dim() - 3)
        turned = value[1].gather(1, order[trailing].expand_as(value[1]))
        chosen.append(torch.where(backwards[trailing], turned, value[0]))
    return chosen
