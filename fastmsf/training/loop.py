"""The training loop."""

import copy
import dataclasses
import operator
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from .._plumbing.devices import to_device
from .._plumbing.files import StrPath
from .._plumbing.text import printable
from ..data import Skipped, describe_skipped
from ..data.augment import augment
from ..data.loading import Batch
from ..evaluation import Evaluation
from ..images import to_unit_range
from ..models import Recogniser, load_checkpoint
from ..nn.text_head import Output
from . import validation
from .first_model import Say
from .folder import RunFolder, resumed_settings
from .logs import Logs
from .preparation import prepare
from .progress import Meter, Status
from .ranks import Ranks, joined
from .schedule import set_rates
from .settings import Settings, read_settings
from .signals import deferred_signals
from .state import read_state, write_state
from .workers import stream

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

    Ctrl-C, SIGTERM and a closed terminal save the run and then take their usual effect.

    Args:
        resume: go on with the run in `out`, or start it if there is none.
        overwrite: replace the run in `out`, once the new one has made a good step.
        pause_after_minutes: save and return early, with the schedule as it is, to be resumed later.
        on_progress: called on the first rank every `log_every` steps; returning True pauses the run.
    """
    if resume and overwrite:
        raise ValueError("choose one of resume and overwrite")
    if isinstance(settings, Settings):
        changes = dataclasses.asdict(settings) | changes
        settings = None
    chosen = resumed_settings(settings, changes) if resume else Settings(**read_settings(settings, changes))
    folder = RunFolder(chosen.out)
    with joined(chosen.device) as ranks, folder.locked() if ranks.leads else nullcontext():

        def tell(line: str) -> None:
            if ranks.leads:
                say(printable(line))

        loop = _Loop(chosen, folder, ranks, folder.will_resume(resume, overwrite, chosen.init), tell)
        with closing(loop), deferred_signals() as signals:
            loop.run(
                signals, on_progress if ranks.leads else _carry_on, 60 * (pause_after_minutes or torch.inf)
            )
    if signals:
        signal.raise_signal(signals[0])
    return loop.model.requires_grad_().eval()


class _Loop:
    """Every rank runs one, and only the first has `logs` and writes."""

    def __init__(self, settings: Settings, folder: RunFolder, ranks: Ranks, resuming: bool, say: Say) -> None:
        self.settings, self.folder, self.ranks, self.resuming, self.say = (
            settings,
            folder,
            ranks,
            resuming,
            say,
        )
        self.parts = prepare(settings, ranks, read_state(folder.state) if resuming else None, say)
        self.model, self.position, self.validator = (
            self.parts.model,
            self.parts.position,
            self.parts.validator,
        )
        self.parts.step.skipped += self.position.skipped_steps
        self.skipped_samples: list[Skipped] = []
        self.logs: Logs | None = None
        self.begun = False
        self.start: tuple[Recogniser, Evaluation] | None = None
        if self.validator and settings.init and not resuming:
            self.start = copy.deepcopy(self.model), self.validator.score(self.model)

    def progress(self, steps_ahead: float = 0.0) -> float:
        by_steps = (self.position.step + steps_ahead) / (self.parts.steps or torch.inf)
        return max(by_steps, self.position.seconds / 60 / (self.settings.minutes or torch.inf))

    def run(
        self, signals: list[int], on_progress: Callable[[Status], bool | None], pause_after: float
    ) -> None:
        if self.position.finished and not self.position.validation_due:
            if self.ranks.leads:  # in case the run was killed between its last two writes
                self.model.save(self.folder.last)
            self.say(f"The run in {self.folder.path} has already finished.")
            return
        if self.resuming:
            self.begin()
            self.catch_up()
        if not self.position.finished:
            self.announce()
            self.learn(signals, on_progress, pause_after)
        self.conclude()

    def learn(
        self, signals: list[int], on_progress: Callable[[Status], bool | None], pause_after: float
    ) -> None:
        settings, position, parts = self.settings, self.position, self.parts
        began = saved = time.monotonic()
        counted = None  # `minutes` counts neither the first step, which compiles, nor validation
        meter = Meter(self.progress(), settings.minutes)
        on_a_card = self.ranks.device.type == "cuda"
        batches = stream(parts.batches, position.step, parts.workers, on_a_card, settings.repeats)
        with closing(batches):
            for batch, real in batches:
                before, images = self.progress(), self.images(batch, real)
                rate = set_rates(parts.step.optimizer, position.peak_rate, self.progress(0.5), settings)
                with _tuned_convolutions():
                    output = parts.step(images, batch.labels)
                meter.add(output, len(images) * self.ranks.count)
                self.skipped_samples += batch.skipped
                now = time.monotonic()
                taken, elapsed, unsaved, signalled = self.ranks.largest(
                    0 if counted is None else now - counted, now - began, now - saved, bool(signals)
                )
                counted, position.step, position.seconds = now, position.step + 1, position.seconds + taken
                position.finished = self.progress() >= 1
                stopping = bool(signalled) or position.finished or elapsed >= pause_after
                due = validation.is_due(settings, position.step, before, self.progress())
                position.validation_due = due and self.validator is not None
                if not self.begun:
                    if signalled:
                        return
                    self.check_steps(1 if stopping else _BAD_STEPS_IN_A_ROW)
                    if parts.step.skipped_in_a_row:
                        continue
                    self.begin()
                saving = due or stopping or unsaved >= 60 * settings.save_every_minutes
                if saving or position.step % settings.log_every == 0:
                    try:
                        pausing = bool(on_progress(self.log(meter, output, batch, rate)))
                    except (OSError, SystemExit):  # what printing to a closed terminal or pipe raises
                        self.save()
                        raise
                    stopping = bool(self.ranks.largest(stopping or pausing)[0])
                if saving or stopping:
                    self.save(images)
                    saved = time.monotonic()
                    if position.validation_due and (position.finished or not signalled):
                        self.validate()
                        counted += time.monotonic() - saved
                if stopping:
                    return

    def announce(self) -> None:
        weights = sum(parameter.numel() for parameter in self.model.parameters())
        bounds = [f"{self.parts.steps:,} steps"] if self.parts.steps else []
        bounds += [f"{self.settings.minutes:g} minutes"] if self.settings.minutes else []
        self.say(
            f"Training {type(self.model).__name__} {self.model.config['size']} ({weights:,} weights, "
            f"{len(self.model.charset)} symbols) on {self.ranks.count} × {self.ranks.device.type} "
            f"for {' or '.join(bounds)}, from step {self.position.step:,}."
        )

    def begin(self) -> None:
        """The first write. A new run waits for a good step, so that a false start never costs the old one."""
        self.begun = True
        self.ranks.gather(None)  # all have read the folder before one writes to it
        if self.ranks.leads:
            for path in [] if self.resuming else self.folder.clear():
                self.say(f"A file that was not part of a run is now {path}")
            self.folder.write_settings(self.settings)
            self.logs = Logs(
                self.folder, self.position.step if self.resuming else -1, self.settings.tensorboard
            )
        if self.start:
            self.position.first = validation.ranking(self.start[1])
            self.record(0, *self.start)
            self.start = None

    def catch_up(self) -> None:
        """Score a best model that has no score yet, and make a validation that a kill cut short."""
        if self.validator and self.position.best is None and self.folder.best.exists():
            best = load_checkpoint(self.folder.best).to(self.ranks.device)
            self.position.best = validation.ranking(self.validator.score(best))
        if self.position.validation_due:
            self.save()
            self.validate()

    def images(self, batch: Batch, real: int) -> Tensor:
        images = to_unit_range(to_device(batch.pixels, self.ranks.device))
        if real and self.settings.augment:  # synthetic words come with their own effects
            seed = hash((self.settings.seed, self.position.step, self.ranks.rank))
            images[:real] = augment(images[:real], torch.Generator().manual_seed(seed))
        return images

    def check_steps(self, limit: int) -> None:
        step = self.parts.step
        if step.skipped_in_a_row >= limit:
            raise TrainingStopped(f"{int(step.skipped_in_a_row)} steps in a row were skipped: {step.fault()}")

    def log(self, meter: Meter, output: Output, batch: Batch, rate: float) -> Status:
        self.check_steps(_BAD_STEPS_IN_A_ROW)
        self.position.skipped_steps = int(self.parts.step.skipped)
        wanted = map(self.model.tokenizer.normalise, batch.labels)
        accuracy = 100 * sum(map(operator.eq, self.model.decode(output.logits), wanted)) / len(batch.labels)
        status = meter.close(self.position.step, min(self.progress(), 1), accuracy)
        skipped = [sample for samples in self.ranks.gather(self.skipped_samples) for sample in samples]
        self.skipped_samples = []
        if self.logs:
            self.logs.metrics(
                status.step,
                loss=status.loss,
                accuracy=accuracy,
                learning_rate=rate,
                gradient_norm=self.parts.step.gradient_norm.item(),
                images_a_second=status.images_a_second,
                skipped_steps=self.position.skipped_steps,
            )
            left_out = self.position.left_out
            for sample in self.logs.left_out(status.step, skipped):
                left_out[sample.reason] = left_out.get(sample.reason, 0) + 1
                if left_out[sample.reason] <= _SAMPLES_NAMED:
                    self.say(f"Left out {sample.name}: {sample.reason} ({sample.detail})")
        return status

    def save(self, images: Tensor | None = None) -> None:
        """The state goes first, so that a fault in anything after it costs no training."""
        if self.logs:
            write_state(self.folder.state, self.model, self.parts.step.optimizer, self.position)
            self.model.save(self.folder.last)
            if images is not None:
                self.logs.samples(self.position.step, self.model, images)

    def validate(self) -> None:
        assert self.validator is not None
        self.record(self.position.step, self.model, self.validator.score(self.model))

    def record(self, step: int, model: Recogniser, result: Evaluation) -> None:
        """Keep the model if it is the best so far. Printing comes last, as the terminal may be gone."""
        position, is_first = self.position, self.position.latest is None
        position.latest = validation.ranking(result)
        position.validation_due &= step != position.step
        if is_best := position.best is None or position.latest > position.best:
            position.best, position.best_step = position.latest, step
        if not self.logs:
            return
        if is_best:
            model.save(self.folder.best)
        self.logs.validation(step, result)
        write_state(self.folder.state, self.model, self.parts.step.optimizer, position)
        for line in [*result.notes(), *describe_skipped(result.skipped)] if is_first else []:
            self.say(f"Validation: {line}")
        self.say(validation.summary(step, result))

    def conclude(self) -> None:
        position = self.position
        if not self.begun:
            self.say(f"Stopped before the run began, with {self.folder.path} as it was.")
            return
        for reason, count in position.left_out.items():
            self.say(f"{count:,} left out: {reason} (all are named in {self.folder.left_out})")
        if position.skipped_steps:
            self.say(
                f"{position.skipped_steps:,} steps were skipped, as their loss or gradient was not finite."
            )
        ending = "Finished" if position.finished else "Paused, and can be resumed,"
        self.say(f"{ending} at step {position.step:,}. The model is {self.folder.last}")
        for line in validation.comparison(position, self.folder) if position.finished else ():
            self.say(line)

    def close(self) -> None:
        if self.logs:
            self.logs.close()


@contextmanager
def _tuned_convolutions() -> Iterator[None]:
    """Let cuDNN time its algorithms: a run's steps have few shapes, unlike its validations."""
    before = torch.backends.cudnn.benchmark
    repeatable = torch.are_deterministic_algorithms_enabled() or torch.backends.cudnn.deterministic
    torch.backends.cudnn.benchmark = before or not repeatable
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before
