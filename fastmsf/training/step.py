"""One training step: replayed as a CUDA graph on a GPU, and run eagerly elsewhere."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from .._plumbing import graphs
from ..nn.checks import check_batch
from ..nn.text_head import Output
from .gradients import FlatGradients, PlainGradients
from .tracking import NormStatistics, Placement, lay_out_state

# Strings are padded to the next of these, so that two or three graphs serve the labels of one width.
_LABEL_STEPS = (8, 16, 24, 32, 48, 64, 96, 128, 256, 512)


class TrainStep:
    """`step(images, labels)` runs forward, backward, clipping and the optimiser, and returns the `Output`.

    On CUDA, forward and backward are captured once for each batch shape. The optimiser runs outside the
    graph, so any scheduler can change it between steps. A step whose loss or gradient is not finite changes
    no weight, norm statistic or optimiser state. Adam and AdamW are switched to their fused form, and the
    step then makes no host sync; other optimisers cost one. Weights that are moved or replaced between steps
    are followed, with their optimiser state.

    Args:
        model: a recogniser, or `DistributedDataParallel` around one. Ranks then share one all-reduce and
            skip the same steps.
        autocast: `torch.bfloat16` or None; "auto" is bf16 on cards that have it.
        clip: the largest gradient norm, or None.
        capture: False never captures a graph. A capture that fails warns, and has the same effect.

    Attributes:
        gradient_norm: the last step's, before clipping.
        skipped, skipped_in_a_row: counts of non-finite steps, on the device.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        *,
        autocast: torch.dtype | Literal["auto"] | None = "auto",
        clip: float | None = 2.0,
        capture: bool = True,
    ) -> None:
        if autocast not in ("auto", torch.bfloat16, None):
            raise ValueError(f'autocast must be "auto", torch.bfloat16 or None, but got {autocast!r}')
        if clip is not None and not clip > 0:
            raise ValueError(f"clip must be positive or None, but got {clip!r}")
        self.group = model.process_group if isinstance(model, DistributedDataParallel) else None
        self.model: Any = model.module if isinstance(model, DistributedDataParallel) else model
        self.optimizer, self.autocast, self.clip, self.capture = optimizer, autocast, clip, capture
        self.gradient_norm, self._loss = torch.zeros(2)
        self.skipped, self.skipped_in_a_row = torch.zeros(2, dtype=torch.long)
        self._fuses = type(optimizer) in (torch.optim.Adam, torch.optim.AdamW)
        self._placement = Placement(self.model)
        self._bind()

    def __call__(self, images: Tensor, labels: Sequence[str] | Tensor) -> Output:
        if not self._placement.holds():
            before, self._placement = self._placement, Placement(self.model)
            before.hand_over(self.optimizer, self._placement)
            self._bind()
        check_batch("TrainStep", images, self._gradients.parameters[0], self.model.preprocessing)
        targets = labels if isinstance(labels, Tensor) else self.model.encode(labels, trim=True)
        self.model.head.check_targets("TrainStep", targets, images)
        self._statistics.remember()
        output = self._gradients.compute(
            images, targets if isinstance(labels, Tensor) else self._padded(targets)
        )
        assert output.loss is not None
        self._loss, self.gradient_norm = output.loss, _norm(self._gradients.tensors)
        finite = (self.gradient_norm + self._loss).isfinite()
        self._statistics.settle(finite, self.group)
        self.skipped += ~finite
        self.skipped_in_a_row = (self.skipped_in_a_row + 1) * ~finite
        self._update(finite)
        return Output(output.logits[:, : targets.shape[1]], output.loss)

    def fault(self) -> str:
        """Why the last step was not finite."""
        for name, weight in self.model.named_parameters():
            if not weight.isfinite().all():
                return f"the weight {name} is not finite"
        if not self._loss.isfinite():
            return f"the loss is {self._loss.item()}; try a lower learning rate or fp32"
        return "the loss is finite but its gradient is not; try a lower learning rate or fp32"

    def _bind(self) -> None:
        """Make everything that depends on where the model's tensors lie."""
        self.device = device = next(self.model.parameters()).device
        bfloat16 = has_fast_bfloat16(device) if self.autocast == "auto" else self.autocast is not None
        self.skipped, self.skipped_in_a_row = self.skipped.to(device), self.skipped_in_a_row.to(device)
        self._statistics = NormStatistics(self.model)
        self._on_a_card = graphs.can_capture(device)
        self._gradients: FlatGradients | PlainGradients = (
            FlatGradients(self.model, bfloat16, self._statistics.restore, self.capture, self.group)
            if self._on_a_card or self.group is not None
            else PlainGradients(self.model, bfloat16)
        )
        self._laid_out: object = None

    def _padded(self, targets: Tensor) -> Tensor:
        if not (
            isinstance(self._gradients, FlatGradients) and self._gradients.graphs.replays_on(self.device)
        ):
            return targets
        most = self.model.max_length + 1
        steps = min(each for each in (*_LABEL_STEPS, most) if each >= targets.shape[1])
        return nn.functional.pad(targets, (0, steps - targets.shape[1]))

    def _update(self, finite: Tensor) -> None:
        # Off a card, looking at a value costs no wait.
        if self.clip is not None and (self._on_a_card or self.gradient_norm > self.clip):
            factor = (self.clip / self.gradient_norm).clamp(max=1).nan_to_num(1.0)
            for gradient in self._gradients.tensors:
                gradient.mul_(factor)
        if self._fuses:
            for group in self.optimizer.param_groups:
                group.update(fused=True, foreach=False)
        if self._laid_out is not self.optimizer.state:  # `load_state_dict` brings new state
            self._laid_out = self.optimizer.state
            lay_out_state(self.optimizer)
        if self._fuses and self._on_a_card and _fused_steps_can_skip():
            _step_unless(self.optimizer, ~finite)
        elif finite:
            self.optimizer.step()


def has_fast_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def _norm(gradients: list[Tensor]) -> Tensor:
    """Of tensors that are dense in any order. On a CPU, `dot` is several times quicker than `vector_norm`."""
    if not gradients[0].is_cpu or gradients[0].element_size() < 4:
        return nn.utils.get_total_norm(gradients)
    lines = [gradient.as_strided((gradient.numel(),), (1,)) for gradient in gradients]
    return torch.stack([line.dot(line) for line in lines]).sum().sqrt()


def _step_unless(optimizer: Any, skip: Tensor) -> None:
    """By GradScaler's channel to fused optimisers, which skip the update on the device."""
    optimizer.found_inf = skip.float()
    try:
        optimizer.step()
    finally:
        del optimizer.found_inf


@cache
def _fused_steps_can_skip() -> bool:
    """That channel is not public, so it is tried before any weights depend on it."""
    weight = nn.Parameter(torch.ones(1, device="cpu"))
    weight.grad = torch.ones_like(weight)
    _step_unless(torch.optim.AdamW([weight], fused=True), torch.tensor(True, device="cpu"))
    return bool(weight == 1)
