"""One training step: replayed as a CUDA graph on a GPU, and run eagerly elsewhere."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from .._plumbing.graphs import Graphs, can_capture
from ..nn.checks import check_batch
from ..nn.text_head import Output
from ..ops import current_backend
from .gradients import FlatGradients

# Strings are padded to a multiple of this, so that a few graphs serve all label lengths.
_LABEL_BUCKET = 8


class TrainStep:
    """`step(images, labels)` runs forward, backward, clipping and the optimiser, and returns the `Output`.

    On CUDA, forward and backward are captured once for each batch shape. The optimiser runs outside the
    graph, so any scheduler can change it between steps. A step whose loss or gradient is not finite changes
    no weight, norm statistic or optimiser state. Adam and AdamW are switched to their fused form, and the
    step then makes no host sync; other optimisers cost one.

    Args:
        model: a recogniser on its final device, or `DistributedDataParallel` around one. Ranks then
            share one all-reduce and skip the same steps.
        autocast: `torch.bfloat16` or None; "auto" is bf16 on cards that have it.
        clip: the largest gradient norm, or None.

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
    ) -> None:
        self.group = model.process_group if isinstance(model, DistributedDataParallel) else None
        self.model: Any = model.module if isinstance(model, DistributedDataParallel) else model
        self.optimizer, self.clip = optimizer, clip
        self.gradients = FlatGradients(list(model.parameters()))
        self.device = self.gradients.flat.device
        if autocast not in ("auto", torch.bfloat16, None):
            raise ValueError(f'autocast must be "auto", torch.bfloat16 or None, but got {autocast!r}')
        if clip is not None and not clip > 0:
            raise ValueError(f"clip must be positive or None, but got {clip!r}")
        bfloat16 = has_fast_bfloat16(self.device) if autocast == "auto" else autocast is not None
        self.gradient_norm = torch.zeros((), device=self.device)
        self.skipped, self.skipped_in_a_row = torch.zeros(2, dtype=torch.long, device=self.device)
        self._modules = list(self.model.modules())
        self._statistics = _Statistics(self.model)
        # No method of this object, since a cycle would leave the graphs to the garbage collector.
        differentiate = partial(_differentiate, self.model, self.gradients, bfloat16)
        self._graphs = Graphs(differentiate, undo=self._statistics.restore)
        self._fuses = type(optimizer) in (torch.optim.Adam, torch.optim.AdamW)
        self._laid_out: object = None

    def __call__(self, images: Tensor, labels: Sequence[str] | Tensor) -> Output:
        check_batch("TrainStep", images, self.gradients.flat, self.model.preprocessing)
        targets = labels if isinstance(labels, Tensor) else self._encode(labels)
        self.model.head.check_targets("TrainStep", targets, images)
        variant = (
            current_backend(),
            *[module.training for module in self._modules],
            *[parameter.requires_grad for parameter in self.gradients.parameters],
        )
        self._statistics.remember()
        logits = self._graphs(images, targets, variant=variant).clone()
        if self.group is not None:
            dist.all_reduce(self.gradients.flat.div_(self.group.size()), group=self.group)
        self.gradient_norm = torch.linalg.vector_norm(self.gradients.gradients)
        finite = (self.gradient_norm + self.gradients.loss).isfinite()
        self._statistics.settle(finite, self.group)
        self.skipped += ~finite
        self.skipped_in_a_row = (self.skipped_in_a_row + 1) * ~finite
        self._update(finite)
        return Output(logits, self.gradients.loss.clone())

    def fault(self) -> str:
        """Why the last step was not finite."""
        for name, weight in self.model.named_parameters():
            if not weight.isfinite().all():
                return f"the weight {name} is not finite"
        if not self.gradients.loss.isfinite():
            return f"the loss is {self.gradients.loss.item()}; try a lower learning rate or fp32"
        return "the loss is finite but its gradient is not; try a lower learning rate or fp32"

    def _encode(self, labels: Sequence[str]) -> Tensor:
        targets: Tensor = self.model.encode(labels, trim=True)
        if not can_capture(self.device):
            return targets
        width = min(-(-targets.shape[1] // _LABEL_BUCKET) * _LABEL_BUCKET, self.model.max_length + 1)
        return nn.functional.pad(targets, (0, width - targets.shape[1]))

    def _update(self, finite: Tensor) -> None:
        if self.clip is not None:
            self.gradients.gradients.mul_((self.clip / self.gradient_norm).clamp(max=1).nan_to_num(1.0))
        self.gradients.attach()
        if self._laid_out is not self.optimizer.state:  # `load_state_dict` brings new state
            self._laid_out = self.optimizer.state
            _lay_out_state(self.optimizer, self._fuses)
        if not self._fuses:
            if finite:
                self.optimizer.step()
            return
        for group in self.optimizer.param_groups:
            group.update(fused=True, foreach=False)
        # GradScaler's channel to fused optimisers: they skip the update on the device.
        self.optimizer.found_inf = (~finite).float()  # type: ignore[attr-defined]
        try:
            self.optimizer.step()
        finally:
            del self.optimizer.found_inf  # type: ignore[attr-defined]


def _lay_out_state(optimizer: torch.optim.Optimizer, fuses: bool) -> None:
    """Give moments their parameters' strides and device. Fused kernels pair them by memory order alone."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            state = optimizer.state.get(parameter, {})
            for name, value in state.items():
                if name == "step" and (fuses or group.get("fused")):
                    state[name] = value.to(parameter.device, torch.float32)
                elif name != "step" and isinstance(value, Tensor) and value.shape == parameter.shape:
                    state[name] = torch.empty_like(parameter).copy_(value)


def _differentiate(
    model: nn.Module, gradients: FlatGradients, bfloat16: bool, images: Tensor, targets: Tensor
) -> Tensor:
    """Fill `gradients`, and return the logits."""
    # Fresh leaves: DDP or an old loss ties the parameters' own to a stream that cannot be captured.
    leaves = {
        name: weight.detach().requires_grad_(weight.requires_grad)
        for name, weight in model.named_parameters()
    }
    # A caller's autocast would keep its cache of cast weights from warm-up, and the graph would read those.
    with torch.autocast(images.device.type, torch.bfloat16, enabled=bfloat16, cache_enabled=False):
        output = torch.func.functional_call(model, leaves, (images, targets))
    with torch.autocast(images.device.type, enabled=False):
        gradients.fill(output.loss, list(leaves.values()))
    logits: Tensor = output.logits.detach()
    return logits


class _Statistics:
    """The norms' running statistics, which the forward pass changes before its loss is known."""

    def __init__(self, model: nn.Module) -> None:
        groups = defaultdict(list)
        for module in model.modules():
            if getattr(module, "track_running_stats", False):
                for buffer in module.buffers(recurse=False):
                    groups[buffer.dtype].append(buffer.view(-1))
        self.groups = list(groups.values())
        self.before: list[Tensor] = []

    def remember(self) -> None:
        self.before = [torch.cat(group) for group in self.groups]

    def restore(self) -> None:
        self._write(self.before)

    def settle(self, finite: Tensor, ranks: Any) -> None:
        """Keep the new values only if `finite`. As in DDP, all ranks take those of the first."""
        values = [
            torch.where(finite, torch.cat(group), old)
            for group, old in zip(self.groups, self.before, strict=True)
        ]
        if ranks is not None:
            for flat in values:
                dist.broadcast(flat, group=ranks, group_src=0)
        self._write(values)

    def _write(self, values: list[Tensor]) -> None:
        for group, flat in zip(self.groups, values, strict=True):
            torch._foreach_copy_(group, flat.split([len(buffer) for buffer in group]))


def has_fast_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
