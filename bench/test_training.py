"""Whole models, beside the same network on PyTorch's own layers: channels_last, and one optimiser."""

import copy
from contextlib import nullcontext

import pytest
import torch

import fastmsf
from fastmsf.data.synth import SyntheticWords
from fastmsf.images import to_unit_range
from fastmsf.models import ARCHITECTURES

from .harness import DEVICE, ON_GPU, REHEARSAL, WITH_COMPILE, Contender, compiled, sized
from .passes import HALF, assert_agree, passes
from .plain import plain_model

each_architecture = pytest.mark.parametrize("architecture", ARCHITECTURES)
BATCH = sized(256, 8, 2)


def model_and_batch(architecture, batch=BATCH, **options):
    options |= {"size": "tiny", "image_size": (16, 32), "max_length": 2} if REHEARSAL else {}
    model = ARCHITECTURES[architecture](**options).to(DEVICE, memory_format=torch.channels_last)
    words = SyntheticWords(model.charset, max_length=model.max_length)
    pixels, labels = words.batch(0, batch, model.image_size, model.channels)
    return model, to_unit_range(pixels.to(DEVICE)), model.encode(labels, trim=True)


def adamw(model):
    return torch.optim.AdamW(model.parameters(), 1e-4, fused=True)


def ordinary_loop(model, images, targets, backend, context=None):
    optimizer = adamw(model)

    def step():
        torch.compiler.cudagraph_mark_step_begin()
        optimizer.zero_grad()
        with fastmsf.use_backend(backend), torch.autocast(DEVICE, HALF, ON_GPU), context or nullcontext():
            loss = model(images, targets).loss
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        optimizer.step()
        return [loss.detach().clone(), norm]

    return Contender(step, baseline=backend == "reference")


def plain_loop(model, images, targets, compile=False):
    plain, context = plain_model(model, targets)
    plain = compiled(plain, mode="reduce-overhead") if compile else plain
    return ordinary_loop(plain, images, targets, "reference", context)


@each_architecture
@pytest.mark.parametrize(
    "baseline", ["eager", pytest.param("compiled", marks=pytest.mark.long)] if WITH_COMPILE else ["eager"]
)
def test_step(side_by_side, architecture, baseline):
    model, images, targets = model_and_batch(architecture)
    captured = copy.deepcopy(model)
    step = fastmsf.TrainStep(captured, adamw(captured))
    contenders = {"fastmsf.TrainStep": Contender(lambda: [step(images, targets).loss, step.gradient_norm])}
    if baseline == "eager":
        contenders["fastmsf, ordinary loop"] = ordinary_loop(copy.deepcopy(model), images, targets, "auto")
        contenders["plain, eager"] = plain_loop(model, images, targets)
        if ON_GPU:
            contenders["the references, eager"] = ordinary_loop(model, images, targets, "reference")
    else:
        contenders["plain, torch.compile"] = plain_loop(model, images, targets, compile=True)
    case = f"{type(model).__name__} step, batch {BATCH}, beside {baseline}"
    side_by_side(case, contenders, images=BATCH, check=assert_agree)


@pytest.mark.parametrize("size", [pytest.param("base", marks=pytest.mark.long), "tiny"][REHEARSAL:])
def test_share_of_the_self_relation_layers(side_by_side, size):
    batch = BATCH if size == "base" else 4 * BATCH
    without = dict.fromkeys(["msr2", "msr3", "msr4", "msr5"], False)
    contenders = {
        name: ordinary_loop(*model_and_batch("msrn", batch, size=size, **options), "auto")
        for name, options in (("with its self-relation layers", {}), ("without them", without))
    }
    side_by_side(f"MSRN {size} step, batch {batch}", contenders, images=batch)


@pytest.mark.long
@each_architecture
def test_forward(side_by_side, architecture):
    model, images, targets = model_and_batch(architecture)
    plain, context = plain_model(model.eval(), targets)

    def forward(module, context, *args, **options):
        def logits():
            with context:
                return module(images, targets).logits.clone()

        return passes(logits, [], False, *args, **options)

    contenders = {
        "fastmsf": forward(model, nullcontext(), "auto"),
        "plain, eager": forward(plain, context, capturable=False),
    }
    if WITH_COMPILE:
        fused = compiled(plain, mode="reduce-overhead")
        contenders["plain, torch.compile"] = forward(fused, context, capturable=False, counted=False)
    side_by_side(
        f"{type(model).__name__} forward, batch {BATCH}", contenders, images=BATCH, check=assert_agree
    )
