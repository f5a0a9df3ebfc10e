"""The greedy decoding loop in PyTorch, which every decoder shares."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..charset import END
from .checks import accumulation_dtype
from .dispatch import is_exporting


class Greedy(NamedTuple):
    """A decoder's choices. Every word has an `END`, and all four tensors are zero after it.

    Without `details`, the last axis of `states` and `attention` is empty.
    """

    ids: Tensor  # (directions, batch, steps)
    log_probs: Tensor  # (directions, batch, steps): of each id, among all classes, allowed or not
    states: Tensor  # (directions, batch, steps, width): what the classifier saw
    attention: Tensor  # (directions, batch, steps, cells)


Step = Callable[[Any, Tensor, Sequence[Tensor]], tuple[Tensor, Tensor, Tensor, Sequence[Tensor]]]
"""(position, previous ids, carried) -> (logits, state, attention, carried), led by (directions, batch).

When `exports_a_loop()`, the position is a tensor and `carried` must keep its shapes.
"""

# Older ONNX exporters have no loop, and get every step unrolled.
_EXPORTER_HAS_LOOPS = torch.__version__ >= "2.13"


def exports_a_loop() -> bool:
    return _EXPORTER_HAS_LOOPS and is_exporting() and not torch.jit.is_tracing()  # type: ignore[attr-defined]


def greedy_walk(
    step: Step, carried: Sequence[Tensor], steps: int, allowed: Tensor | None, details: bool
) -> Greedy:
    """Feed `step` its own best ids. The last step always gives `END`.

    Args:
        carried: all that `step` holds for each word, so that finished words can be dropped.
        allowed: (classes,) booleans, the ids that may be chosen.
        details: whether to keep states and attention. An exported loop copies those of all steps in each.
    """

    def advance(position: Any, previous: Tensor, carried: Sequence[Tensor]) -> _Advanced:
        logits, state, attention, carried = step(position, previous, carried)
        log_probs = logits.to(accumulation_dtype(logits)).log_softmax(2)
        choices = log_probs if allowed is None else log_probs.masked_fill(~allowed, -torch.inf)
        ids = choices.argmax(2) * (((previous != END) | (position == 0)) & (position < steps - 1))
        choice = [ids, log_probs.gather(2, ids[..., None])[..., 0]]
        return [*choice, state, attention] if details else choice, carried

    start = carried[0].new_zeros(carried[0].shape[:2], dtype=torch.long)
    ids, *others = (_in_a_loop if exports_a_loop() else _step_by_step)(advance, start, carried, steps)
    spoken = spoken_steps(ids)
    others = [torch.where(spoken if part.dim() == 3 else spoken[..., None], part, 0) for part in others]
    missing = steps - ids.shape[2]
    parts = [F.pad(part, (0, 0) * (part.dim() - 3) + (0, missing)) for part in (ids, *others)]
    if not details:
        parts += [carried[0].new_empty((*parts[0].shape, 0)) for _ in range(2)]
    return Greedy(*parts)


_Advanced = tuple[list[Tensor], Sequence[Tensor]]  # this step's share of a `Greedy`, and what is carried
_Advance = Callable[[Any, Tensor, Sequence[Tensor]], _Advanced]


def _step_by_step(advance: _Advance, previous: Tensor, carried: Sequence[Tensor], steps: int) -> list[Tensor]:
    batch = previous.shape[1]
    # Looking at values would stall a GPU, and a trace would freeze what it saw.
    may_look = previous.is_cpu and not (torch.compiler.is_compiling() or is_exporting())
    rows: Tensor | None = None
    taken = []
    for position in range(steps):
        parts, carried = advance(position, previous, carried)
        taken.append(parts if rows is None else [_spread(part, rows, batch) for part in parts])
        previous = parts[0]
        if may_look:
            unfinished = previous.any(0).nonzero()[:, 0]
            if len(unfinished) == 0:
                break
            # Dropping copies all that is carried, so it waits until a quarter can go.
            if 4 * len(unfinished) <= 3 * previous.shape[1]:
                previous, *carried = (part.index_select(1, unfinished) for part in (previous, *carried))
                rows = unfinished if rows is None else rows[unfinished]
    return [torch.stack(parts, 2) for parts in zip(*taken, strict=True)]


def _in_a_loop(advance: _Advance, previous: Tensor, carried: Sequence[Tensor], steps: int) -> list[Tensor]:
    """The exported graph holds the test for the end, so it stops early for any input."""
    first = previous.new_zeros(())
    parts, carried = advance(first, previous, carried)
    count = len(parts)
    taken = [F.pad(part[:, :, None], (0, 0) * (part.dim() - 2) + (0, steps - 1)) for part in parts]

    def fresh(*tensors: Tensor) -> tuple[Tensor, ...]:
        """What a loop carries may not alias, and must keep its strides."""
        return tuple(tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors)

    def body(position: Tensor, previous: Tensor, *held: Tensor) -> tuple[Tensor, ...]:
        parts, carried = advance(position, previous, held[count:])
        now = torch.arange(steps, device=position.device) == position
        taken = [
            torch.where(now if part.dim() == 2 else now[:, None], part[:, :, None], before)
            for part, before in zip(parts, held, strict=False)
        ]
        return fresh(position + 1, parts[0], *taken, *carried)

    def is_unfinished(position: Tensor, previous: Tensor, *held: Tensor) -> Tensor:
        return previous.sum() > 0

    state = fresh(first + 1, parts[0], *taken, *carried)
    return list(torch.while_loop(is_unfinished, body, state)[2 : 2 + count])


def spoken_steps(ids: Tensor) -> Tensor:
    """Which steps of `Greedy.ids` hold a word's symbols or its `END`."""
    return F.pad(ids[..., :-1] != END, (1, 0), value=True)


def _spread(part: Tensor, rows: Tensor, batch: int) -> Tensor:
    return part.new_zeros(part.shape[0], batch, *part.shape[2:]).index_copy_(1, rows, part)
