"""Convolution, batch norm, an optional residual and ReLU: the unit that both models are built from."""

from typing import TypeGuard

from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from ..ops.norm_act import Running, is_faster_fused, norm_act

Pair = int | tuple[int, int]


class ConvNorm(nn.Module):
    """`relu(norm(conv(x)) + residual)`. Odd kernel sides are padded to keep the map's size."""

    def __init__(self, inputs: int, outputs: int, kernel: Pair, stride: Pair = 1, relu: bool = True) -> None:
        super().__init__()
        height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
        padding = ((height - 1) // 2, (width - 1) // 2)
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs)
        self.relu = relu

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        raw, norm = self.conv(x), self.norm
        if is_faster_fused(raw) and _is_ordinary(norm):
            running = _running(norm)
            training = norm.training or running is None
            return norm_act(raw, norm.weight, norm.bias, residual, running, training, norm.eps, self.relu)
        out: Tensor = norm(raw)
        if residual is not None:
            out.add_(residual)
        return out.relu_() if self.relu else out

    def fold(self) -> None:
        """Merge the norm, as it acts in eval mode, into the convolution. For inference; cannot be undone."""
        conv, norm = self.conv, self.norm
        if isinstance(norm, nn.BatchNorm2d | nn.SyncBatchNorm) and norm.running_var is not None:
            assert norm.running_mean is not None
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
            self.norm = nn.Identity()


def _is_ordinary(norm: nn.Module) -> TypeGuard[nn.BatchNorm2d]:
    """Whether nothing is lost by not calling `norm`: it is not synchronised, replaced, pruned or watched."""
    # PyTorch lists hooks only privately. If a release renames those lists, the norm is simply called.
    return type(norm) is nn.BatchNorm2d and not (
        getattr(norm, "_forward_pre_hooks", True)
        or getattr(norm, "_forward_hooks", True)
        or getattr(norm, "_backward_pre_hooks", True)
        or getattr(norm, "_backward_hooks", True)
    )


def _running(norm: nn.BatchNorm2d) -> Running | None:
    mean, var, batches = norm.running_mean, norm.running_var, norm.num_batches_tracked
    if mean is None or var is None or batches is None or (norm.training and not norm.track_running_stats):
        return None
    return Running(mean, var, batches, norm.momentum)


def channels_last(images: Tensor) -> Tensor:
    """`images` with the strides that make every convolution after it keep channels last."""
    # With one channel `contiguous(memory_format=...)` changes nothing, and convolutions miss the hint.
    batch, channels, height, width = images.shape
    return images.permute(0, 2, 3, 1).reshape(-1).view(batch, height, width, channels).permute(0, 3, 1, 2)
