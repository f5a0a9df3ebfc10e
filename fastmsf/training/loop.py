"""The training loop."""

import dataclasses
import operator
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .._plumbing.devices import to_device
from .._plumbing.files import StrPath
from .._plumbing.text import printable
from ..data import Skipped, describe_skipped
from ..data.augment import augment
from ..data.loading import Batch
from ..evaluation import evaluate
from ..images import to_unit_range
from ..models import Recogniser
from ..nn.text_head import Output
from .building import Say
from .meter import Meter, Status
from .ranks import Ranks, joined
from .records import Records
from .schedule import set_rates
from .settings import Settings, read_settings
from .setup import set_up
from .signals import deferred_signals
from .state import RunFolder, resumed_settings

_BAD_STEPS_IN_A_ROW = 10
_SAMPLES_NAMED = 20


class TrainingStopped(ValueError):
    """Training could not go on, as its loss or gradients stayed non-finite."""


def _carry_on(status: Status) -> None:
    """The `on_progress` that does nothing."""


def train(
    settings: Settings | StrPath | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    pause_after_minutes: float | None = None,
    on_progress: Callable[[Status], bool | None] = _carry_on,
    say: Say = lambda line: print(line, file=sys.stderr),
    **changes: Any,
) -> Recogniser:
    """Train as `settings` (or a TOML recipe) and `changes` say, and return the last model in eval mode.

    Ctrl-C and SIGTERM save the run and then take their usual effect.

    Args:
        resume: go on with the run in `out`, or start it if there is none.
        overwrite: replace the run in `out`.
        pause_after_minutes: save and return early, with the schedule as it is, to be resumed later.
        on_progress: called on the first rank every `log_every` steps; returning True pauses the run.
    """
    if resume and overwrite:
        raise ValueError("choose one of resume and overwrite")
    if isinstance(settings, Settings):
        changes = dataclasses.asdict(settings) | changes
        settings = None
    chosen = resumed_settings(settings, changes) if resume else Settings(**read_settings(settings, changes))
    with joined(chosen.device) as ranks:
        loop = _Loop(chosen, ranks, resume, overwrite, say if ranks.leads else lambda line: None)
        if not ranks.leads:
            on_progress = _carry_on
        with deferred_signals() as signals:
            loop.run(signals, on_progress, 60 * (pause_after_minutes or torch.inf))
    if signals:
        signal.raise_signal(signals[0])
    return loop.model.requires_grad_().eval()


class _Loop:
    def __init__(self, settings: Settings, ranks: Ranks, resume: bool, overwrite: bool, say: Say) -> None:
        self.settings, self.ranks, self.say = settings, ranks, say
        self.folder = folder = RunFolder(settings.out)
        resuming = resume and folder.state.exists()
        unstarted = resume and not folder.last.exists() and not folder.best.exists()
        if resume and not (resuming or unstarted):
            raise FileNotFoundError(f"cannot resume without {folder.state}; give its model as init instead")
        if folder.files() and not (resuming or unstarted or overwrite):
            raise FileExistsError(
                f"{folder.path} already holds a run; resume it, overwrite it, or choose another out"
            )
        if overwrite and settings.init and Path(settings.init).resolve() in map(Path.resolve, folder.files()):
            raise ValueError(f"overwriting {folder.path} would delete {settings.init}; choose another out")
        self.parts = set_up(settings, ranks, folder.read_state() if resuming else None, say)
        self.model, self.position = self.parts.model, self.parts.position
        self.parts.batches[self.position.step]  # data that cannot be used must not cost the old run
        ranks.gather(None)  # all have looked at the folder before one writes to it
        self.records = None
        if ranks.leads:
            for path in [] if resuming else folder.files():
                path.unlink()
            folder.write_settings(settings)
            self.records = Records(folder, self.position.step, settings.tensorboard)
        self.parts.step.skipped += self.position.skipped_steps
        self.skipped_samples: list[Skipped] = []

    def progress(self, steps_ahead: float = 0.0) -> float:
        by_steps = (self.position.step + steps_ahead) / (self.parts.steps or torch.inf)
        return max(by_steps, self.position.seconds / 60 / (self.settings.minutes or torch.inf))

    def run(
        self, signals: list[int], on_progress: Callable[[Status], bool | None], pause_after: float
    ) -> None:
        if self.position.finished:
            if self.records:  # in case the run was killed between its last two writes
                self.model.save(self.folder.last)
            self.say(f"The run in {self.folder.path} has already finished.")
            return
        settings, position, parts = self.settings, self.position, self.parts
        self.announce()
        began, seconds_before = time.monotonic(), position.seconds
        meter = Meter(self.progress())
        with closing(
            parts.batches.stream(position.step, parts.workers, self.ranks.device.type == "cuda")
        ) as stream:
            for batch, real in stream:
                rate = set_rates(
                    parts.step.optimizer, position.peak_rate, self.progress(0.5), settings.init is None
                )
                images = self.images(batch, real)
                output = parts.step(images, batch.labels)
                meter.add(output, len(images) * self.ranks.count)
                self.skipped_samples += batch.skipped
                position.step += 1
                elapsed, stopping = self.ranks.largest(time.monotonic() - began, bool(signals))
                position.seconds = seconds_before + elapsed
                position.finished = self.progress() >= 1
                stopping = stopping or position.finished or elapsed >= pause_after
                validating = position.finished or position.step % settings.validate_every == 0
                if stopping or validating or position.step % settings.log_every == 0:
                    pausing = bool(on_progress(self.log(meter, output, batch, rate)))
                    stopping = self.ranks.largest(stopping or pausing)[0]
                if stopping or validating:
                    self.save(images, validating)
                if stopping:
                    break
        self.conclude()

    def announce(self) -> None:
        weights = sum(parameter.numel() for parameter in self.model.parameters())
        bounds = [f"{self.parts.steps:,} steps"] if self.parts.steps else []
        bounds += [f"{self.settings.minutes:g} minutes"] if self.settings.minutes else []
        self.say(
            f"Training {type(self.model).__name__} {self.model.config['size']} ({weights:,} weights, "
            f"{len(self.model.charset)} symbols) on {self.ranks.count} × {self.ranks.device.type} "
            f"for {' or '.join(bounds)}, from step {self.position.step:,}."
        )

    def images(self, batch: Batch, real: int) -> Tensor:
        images = to_unit_range(to_device(batch.pixels, self.ranks.device))
        if real and self.settings.augment:  # synthetic words come with their own effects
            seed = hash((self.settings.seed, self.position.step, self.ranks.rank))
            images[:real] = augment(images[:real], torch.Generator().manual_seed(seed))
        return images

    def log(self, meter: Meter, output: Output, batch: Batch, rate: float) -> Status:
        step = self.parts.step
        if step.skipped_in_a_row >= _BAD_STEPS_IN_A_ROW:
            raise TrainingStopped(f"{int(step.skipped_in_a_row)} steps in a row were skipped: {step.fault()}")
        self.position.skipped_steps = int(step.skipped)
        wanted = map(self.model.tokenizer.normalise, batch.labels)
        accuracy = 100 * sum(map(operator.eq, self.model.decode(output.logits), wanted)) / len(batch.labels)
        status = meter.close(self.position.step, min(self.progress(), 1), accuracy)
        skipped = [sample for samples in self.ranks.gather(self.skipped_samples) for sample in samples]
        self.skipped_samples = []
        if self.records:
            self.records.metrics(
                status.step,
                loss=status.loss,
                accuracy=accuracy,
                learning_rate=rate,
                gradient_norm=step.gradient_norm.item(),
                images_a_second=status.images_a_second,
                skipped_steps=self.position.skipped_steps,
            )
            left_out = self.position.left_out
            for sample in self.records.left_out(status.step, skipped):
                left_out[sample.reason] = left_out.get(sample.reason, 0) + 1
                if left_out[sample.reason] <= _SAMPLES_NAMED:
                    self.say(printable(f"Left out {sample.name}: {sample.reason} ({sample.detail})"))
        return status

    def save(self, images: Tensor, validating: bool) -> None:
        """The state goes first, so that a fault in anything after it costs no training."""
        if self.records:
            self.folder.write_state(self.model, self.parts.step.optimizer, self.position)
            self.model.save(self.folder.last)
            self.records.samples(self.position.step, self.model, images)
        if validating and self.parts.validation is not None:
            self.validate()

    def validate(self) -> None:
        dataset, position = self.parts.validation, self.position
        assert dataset is not None
        share = evaluate(self.model, dataset, indices=range(self.ranks.rank, len(dataset), self.ranks.count))
        result = reduce(operator.add, self.ranks.gather(share))
        total = result.total
        if not self.records:
            return
        if position.best is None:
            for line in [*result.notes(), *describe_skipped(result.skipped)]:
                self.say(f"Validation: {line}")
        self.say(f"Step {position.step:,}: {total.accuracy:.2f}% of {total.samples:,} validation words")
        self.records.metrics(
            position.step,
            validation_accuracy=total.accuracy,
            validation_one_minus_ned=total.one_minus_ned,
            validation_samples=total.samples,
        )
        if position.best is None or [total.accuracy, total.one_minus_ned] > position.best:
            position.best = [total.accuracy, total.one_minus_ned]
            self.model.save(self.folder.best)
            self.folder.write_state(self.model, self.parts.step.optimizer, position)

    def conclude(self) -> None:
        position = self.position
        for reason, count in position.left_out.items():
            self.say(f"{count:,} left out: {reason} (all are named in {self.folder.left_out})")
        if position.skipped_steps:
            self.say(
                f"{position.skipped_steps:,} steps were skipped, as their loss or gradient was not finite."
            )
        ending = "Finished" if position.finished else "Paused, and can be resumed,"
        self.say(f"{ending} at step {position.step:,}. The model is {self.folder.last}")
        if self.records:
            self.records.close()
