"""A run's loss and speed between log lines."""

import time
from typing import NamedTuple

import torch
from torch import Tensor

from ..nn.text_head import Output


class Status(NamedTuple):
    """What `on_progress` is told. Accuracies are in percent."""

    step: int
    progress: float
    loss: float
    accuracy: float  # on the last batch, under teacher forcing
    images_a_second: float
    seconds_left: float


class Meter:
    """Sums over the steps since the last log line, kept on the device."""

    def __init__(self, progress: float, minutes: float | None) -> None:
        self.first_time = self.time = time.monotonic()
        self.first_progress, self.allowed_seconds = progress, 60 * (minutes or 0)
        self.losses: list[Tensor] = []
        self.images = 0

    def add(self, output: Output, images: int) -> None:
        assert output.loss is not None
        self.losses.append(output.loss)
        self.images += images

    def close(self, step: int, progress: float, accuracy: float) -> Status:
        loss = torch.stack(self.losses).nanmean().item()
        now = time.monotonic()
        gained = progress - self.first_progress  # none after the first step, which `minutes` does not count
        left = (1 - progress) * ((now - self.first_time) / gained if gained else self.allowed_seconds)
        status = Status(step, progress, loss, accuracy, self.images / (now - self.time), left)
        self.time, self.losses, self.images = now, [], 0
        return status
