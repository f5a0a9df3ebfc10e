"""Connectionist temporal classification loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .checks import accumulation_dtype, check_floats, check_ids, check_shape
from .dispatch import Op, is_exporting

# A program holds one more slot than there are columns in registers.
MAX_KERNEL_COLUMNS = 4095
# The log of zero. It is finite, so that gradients through it are not NaN.
_NEVER = -1e30


def ctc_loss(logits: Tensor, targets: Tensor, lengths: Tensor) -> Tensor:
    """Each sample's negative log-likelihood; zero, with zero gradient, if no alignment exists.

    Raising would need a host sync, so a length outside `targets`, or a counted id that is the blank
    or no class at all, gives that sample a NaN loss.

    Args:
        logits: (batch, columns, classes), unnormalised; class 0 is the blank.
        targets: (batch, steps) ids.
        lengths: (batch,), how many ids of each row count.

    Returns:
        (batch,), in float32 unless `logits` are float64.
    """
    check_floats("ctc_loss", logits=logits)
    check_shape("ctc_loss", "logits", logits, "batch", "columns", "classes")
    check_ids("ctc_loss", logits, targets=targets, lengths=lengths)
    check_shape("ctc_loss", "targets", targets, logits.shape[0], "steps")
    check_shape("ctc_loss", "lengths", lengths, logits.shape[0])
    return op(logits, targets, lengths)


def reference(logits: Tensor, targets: Tensor, lengths: Tensor) -> Tensor:
    log_probs = logits.to(accumulation_dtype(logits)).log_softmax(2)
    steps = targets.shape[1]
    ids, counts = targets.long().clamp(0, logits.shape[2] - 1), lengths.long().clamp(0, steps)
    counted = torch.arange(steps, device=ids.device) < counts[:, None]
    invalid = (counts != lengths) | (((ids != targets) | (ids == 0)) & counted).any(1)
    if _library_serves(logits):
        columns = torch.full_like(counts, logits.shape[1])
        losses = F.ctc_loss(
            log_probs.transpose(0, 1), ids, columns, counts, reduction="none", zero_infinity=True
        )
    else:
        losses = _recurrence(log_probs, ids, counts)
    return losses * torch.where(invalid, torch.nan, 1.0)


def _library_serves(logits: Tensor) -> bool:
    """PyTorch's loss reads lengths on the host, refuses empty batches, and on CUDA adds with atomics."""
    if torch.compiler.is_compiling() or is_exporting() or len(logits) == 0:
        return False
    if logits.is_cuda:
        return not (torch.are_deterministic_algorithms_enabled() or torch.cuda.is_current_stream_capturing())
    return logits.is_cpu


def _recurrence(log_probs: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
    """Slot j holds the alignments that end in the blank before symbol j, and those that end in the symbol."""
    ids = F.pad(ids, (0, 1))
    differs = ids != F.pad(ids[:, :-1], (1, 0))
    log_probs = log_probs.clamp(min=_NEVER)
    emitted = log_probs.gather(2, ids[:, None].expand(-1, log_probs.shape[1], -1))
    symbol = log_probs.new_full(ids.shape, _NEVER)
    blank = arrived = F.pad(symbol[:, 1:], (1, 0))
    for emit_blank, emit_symbol in zip(log_probs[..., :1].unbind(1), emitted.unbind(1), strict=True):
        symbol = torch.logaddexp(symbol, torch.where(differs, arrived, blank)) + emit_symbol
        blank = arrived + emit_blank
        arrived = torch.logaddexp(blank, F.pad(symbol[:, :-1], (1, 0), value=_NEVER))
    log_likelihood = arrived.gather(1, lengths[:, None])[:, 0]
    return torch.where(log_likelihood < _NEVER / 2, 0.0, -log_likelihood)


def _unsupported(logits: Tensor, targets: Tensor, lengths: Tensor) -> str | None:
    return f"there are over {MAX_KERNEL_COLUMNS} columns" if logits.shape[1] > MAX_KERNEL_COLUMNS else None


op = Op("ctc_loss", reference, unsupported=_unsupported)
