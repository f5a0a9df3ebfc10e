"""A call of each op at the models' shapes, for `fastmsf doctor` to check and the benchmarks to time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .. import ops
from ..nn import CBAM
from ..nn.attention_decoder import AttentionDecoder
from ..nn.bilstm import BiLSTM
from ..nn.conv_norm import ConvNorm


class Call(NamedTuple):
    function: Callable[..., Tensor]
    args: tuple[Any, ...]
    leaves: list[Tensor]  # what it is differentiated by; none for an op without gradients

    def run(self) -> Tensor:
        return self.function(*self.args)


class Inputs(NamedTuple):
    """Makes calls as a model does under autocast: activations in `dtype`, and weights in float32."""

    batch: int
    device: torch.device
    dtype: torch.dtype
    layout: torch.memory_format = torch.channels_last

    def activations(self, *shape: int) -> Tensor:
        return torch.randn(self.batch, *shape, device=self.device, dtype=self.dtype, requires_grad=True)

    def feature_map(self, *shape: int) -> Tensor:
        return self.activations(*shape).detach().contiguous(memory_format=self.layout).requires_grad_()

    def offset_sample(self, channels: int, height: int, width: int) -> Call:
        image = torch.randn(self.batch, channels, height, width, device=self.device)
        offsets = (0.1 * self.activations(2, 3, max(width // 8 - 1, 2))).detach().requires_grad_()
        return Call(ops.offset_sample, (image, offsets), [offsets])

    def cbam(self, channels: int, height: int, width: int) -> Call:
        x, layer = self.feature_map(channels, height, width), CBAM(channels).to(self.device)
        return Call(layer, (x,), [x, *layer.parameters()])

    def norm_act(self, channels: int, height: int, width: int) -> Call:
        """Through `ConvNorm` less its convolution, so that the baseline is `nn.BatchNorm2d` itself."""
        x, residual = (self.feature_map(channels, height, width) for _ in range(2))
        layer = ConvNorm(1, channels, 1).to(self.device)
        layer.conv = nn.Identity()  # type: ignore[assignment]
        return Call(layer, (x, residual), [x, residual, *layer.parameters()])

    def bilstm(self, steps: int, hidden: int) -> Call:
        x, layer = self.activations(steps, 2 * hidden), BiLSTM(2 * hidden, hidden).to(self.device)
        return Call(layer, (x,), [x, *layer.parameters()])

    def attention_gru(self, columns: int, width: int, steps: int) -> Call:
        cells, decoder = (
            self.activations(1, columns, width),
            AttentionDecoder(37, width, width, 2).to(self.device),
        )
        previous = torch.randint(37, (2, self.batch, steps), device=self.device)
        return Call(decoder, (cells, previous), [cells, *decoder.parameters()])

    def attention_gru_greedy(self, columns: int, width: int, steps: int) -> Call:
        cells, decoder = (
            self.activations(1, columns, width),
            AttentionDecoder(37, width, width, 2).to(self.device),
        )
        # A clear favourite, so that rounding cannot send two back ends down different words.
        decoder.classifier_bias.data[:, 5] += 3
        return Call(_greedy_log_probs, (decoder, cells, steps), [])

    def ctc_loss(self, columns: int, classes: int) -> Call:
        logits = self.activations(columns, classes)
        targets = torch.randint(1, classes, (self.batch, columns + 1), device=self.device)
        lengths = torch.randint(1, columns // 2 + 1, (self.batch,), device=self.device)
        return Call(ops.ctc_loss, (logits, targets, lengths), [logits])

    def self_relation(self, heads: int, cells: int, width: int) -> Call:
        leaves = [
            self.activations(heads, cells),
            self.activations(heads, cells),
            self.activations(heads, cells, width),
        ]
        return Call(ops.self_relation, tuple(leaves), leaves)

    def call(self, op: str, shape: tuple[int, ...]) -> Call:
        made: Call = getattr(self, op)(*shape)
        return made


def _greedy_log_probs(decoder: AttentionDecoder, cells: Tensor, steps: int) -> Tensor:
    return decoder.greedy(cells, steps, None, 2).log_probs


class Shapes(NamedTuple):
    toy: tuple[int, ...]  # small enough for Triton's interpreter
    model: list[tuple[int, ...]]  # in the base models


SHAPES = {
    "offset_sample": Shapes((1, 8, 12), [(1, 32, 100), (1, 32, 800)]),
    "cbam": Shapes(
        (16, 2, 5), [(32, 16, 50), (64, 8, 25), (64, 8, 200), (128, 4, 25), (256, 2, 25), (512, 1, 25)]
    ),
    "norm_act": Shapes((16, 2, 5), [(32, 32, 100), (128, 4, 25), (512, 1, 25)]),
    "bilstm": Shapes((3, 16), [(25, 256)]),
    "attention_gru": Shapes((4, 16, 2), [(25, 256, 26)]),
    "attention_gru_greedy": Shapes((4, 16, 2), [(25, 256, 26)]),
    "ctc_loss": Shapes((4, 5), [(25, 37)]),
    "self_relation": Shapes((1, 6, 4), [(8, 1920, 8), (8, 480, 16), (8, 120, 32), (8, 120, 64)]),
}


def relative_error(actual: Tensor, wanted: Tensor) -> float:
    """By norm, since in half precision a ReLU or a maximum may fall the other way for a few values."""
    return float((actual.double() - wanted.double()).norm() / wanted.double().norm().clamp(min=1e-30))


TOLERANCES = {torch.float32: 5e-3, torch.bfloat16: 5e-2}
"""Of `relative_error` between back ends. cuDNN rounds float32 to TF32 by default."""
