"""Putting a run together from its settings, new or resumed. Nothing here writes."""

import math
from dataclasses import dataclass
from importlib.util import find_spec

import torch
from torch.nn.parallel import DistributedDataParallel

from ..data import WordDataset
from ..data.synth import SyntheticWords
from ..data.synth.fonts import load_fonts
from ..models import Recogniser
from .batches import Batches
from .fingerprints import check_unchanged, fingerprints
from .first_model import Say, build_model, freeze, load_source
from .ranks import Ranks
from .schedule import make_optimizer, peak_rate
from .settings import SYNTHETIC, Settings
from .state import Position, State
from .step import TrainStep, has_fast_bfloat16
from .validation import Validator
from .workers import default_workers

_DEFAULT_EPOCHS = 10
_DEFAULT_STEPS = range(500, 100_001)
_CPU_BFLOAT16_FEATURES = ("avx512_bf16", "amx_bf16", "bf16")  # the last is Arm's


@dataclass
class Run:
    model: Recogniser
    step: TrainStep
    batches: Batches
    validator: Validator | None
    position: Position
    steps: int | None  # None when only minutes bound the run
    workers: int


def prepare(settings: Settings, ranks: Ranks, state: State | None, say: Say) -> Run:
    """Raises on bad settings or data."""
    if settings.tensorboard and find_spec("tensorboard") is None:
        raise ImportError('logging to TensorBoard needs its package: install the "tensorboard" extra')
    real = [name for name in settings.data if name != SYNTHETIC]
    datasets = {name: _opened("Training", [name], settings.root, settings, say) for name in real}
    held_out = None
    if settings.validation:
        held_out = _opened("Validation", settings.validation, settings.validation_root, settings, say)
    if state is None:
        source = load_source(settings)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            model = build_model(settings, source, datasets.values(), say)
        images_a_step = (settings.batch_size or (256 if ranks.device.type == "cuda" else 32)) * ranks.count
        position = Position(images_a_step, peak_rate(model, settings, source))
    else:
        model, position = state.model, state.position
    model.to(ranks.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    freeze(model, settings.freeze)

    sources = [datasets.get(name) or _synthetic(settings, model, say) for name in settings.data]
    now = fingerprints(settings, datasets, held_out)
    if position.fingerprints is not None:
        check_unchanged(position.fingerprints, now, settings.out)
    elif state is not None:  # from version 0.1.0, which scored by another protocol
        position.validation_due = held_out is not None and position.finished and position.best is None
        position.best = None
    position.fingerprints = now
    validator = None if held_out is None else Validator(held_out, settings, ranks)
    if validator:
        validator.check_scorable(model)

    batch_size, uneven = divmod(position.images_a_step, ranks.count)
    if uneven:
        raise ValueError(
            f"{ranks.count} processes cannot share this run's {position.images_a_step} images a step"
        )
    batches = Batches(sources, settings.weights, model, batch_size, settings.seed, ranks.rank, ranks.count)
    batches[position.step // settings.repeats]  # from a worker, an error would come wrapped in a traceback
    step = _make_step(settings, model, ranks, state, _uses_bfloat16(settings, ranks.device, say))
    workers = default_workers(ranks.device) if settings.workers is None else settings.workers
    return Run(model, step, batches, validator, position, _total_steps(settings, batches), workers)


def _opened(role: str, sources: list[str], root: str | None, settings: Settings, say: Say) -> WordDataset:
    dataset = WordDataset(
        sources,
        root=root,
        encoding=settings.encoding,
        image_column=settings.image_column,
        label_column=settings.label_column,
        label_pattern=settings.label_pattern,
    )
    for part in dataset.sets:
        say(f"{role} set {part.name}: {len(part.indices):,} samples, from {part.path}")
    for note in dataset.notes:
        say(note)
    return dataset


def _synthetic(settings: Settings, model: Recogniser, say: Say) -> SyntheticWords:
    symbols = list(model.charset)
    if settings.init and settings.charset == "auto":  # nobody asked for the symbols that the model came with
        drawn = frozenset(" ").union(
            *[font.symbols for font in load_fonts(settings.fonts or None, frozenset(symbols))]
        )
        if len(drawn) > 1 and not drawn.issuperset(symbols):
            symbols = [symbol for symbol in symbols if symbol in drawn]
            say(f"The fonts draw {len(symbols)} of the model's {len(model.charset)} symbols, and no others.")
    return SyntheticWords(
        symbols,
        fonts=settings.fonts or None,
        words=settings.words,
        max_length=model.max_length,
        seed=settings.seed,
        kinds=settings.kinds,
    )


def _uses_bfloat16(settings: Settings, device: torch.device, say: Say) -> bool:
    if settings.precision != "bf16":
        return settings.precision == "auto" and has_fast_bfloat16(device)
    if device.type == "cpu" and not any(map(torch.cpu.get_capabilities().get, _CPU_BFLOAT16_FEATURES)):
        say("Training in fp32, as this CPU has no bf16 instructions and would be many times slower in bf16.")
        return False
    return True


def _make_step(
    settings: Settings, model: Recogniser, ranks: Ranks, state: State | None, bfloat16: bool
) -> TrainStep:
    muon = _uses_muon(settings, ranks, state)
    optimizer = make_optimizer(model, settings.weight_decay, muon, bfloat16, settings.capture)
    if state is not None:
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state.optimizer})
    shared = DistributedDataParallel(model) if ranks.count > 1 else model
    autocast = torch.bfloat16 if bfloat16 else None
    return TrainStep(shared, optimizer, autocast=autocast, clip=settings.clip, capture=settings.capture)


def _uses_muon(settings: Settings, ranks: Ranks, state: State | None) -> bool:
    if settings.optimizer != "auto":
        return settings.optimizer == "muon"
    if state is not None and state.optimizer:  # a run keeps its optimiser on another device
        return any("momentum" in entries for entries in state.optimizer.values())
    # A CPU run is short, and AdamW would spend much of it on the plateau before a new model reads.
    return ranks.device.type == "cpu" and settings.init is None


def _total_steps(settings: Settings, batches: Batches) -> int | None:
    steps_an_epoch = batches.steps_an_epoch * settings.repeats
    bounds = [settings.steps] if settings.steps else []
    if settings.epochs:
        if not steps_an_epoch:
            raise ValueError("synthetic words are endless and have no epochs; give steps or minutes")
        bounds.append(math.ceil(settings.epochs * steps_an_epoch))
    if bounds or settings.minutes:
        return min(bounds, default=None)
    wanted = math.ceil(_DEFAULT_EPOCHS * steps_an_epoch) or 10_000
    return min(max(wanted, _DEFAULT_STEPS[0]), _DEFAULT_STEPS[-1])
