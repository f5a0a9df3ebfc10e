import copy

import pytest
import torch

import fastmsf

from ..ops.compare import DEVICE
from ..samples import assert_same_weights, random_images, small_model

LABELS = ["hello", "a1", "zz"]
OPTIMIZERS = [torch.optim.AdamW, torch.optim.RMSprop]


def stepper(model, kind=torch.optim.AdamW):
    # A large eps, or these optimisers would magnify rounding in gradients that are all but zero.
    return fastmsf.TrainStep(model, kind(model.parameters(), 1e-2, eps=1e-2), autocast=None, clip=0.5)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_it_equals_a_plain_loop_with_a_scheduler_and_a_short_batch(kind, deterministic):
    model = small_model().to(DEVICE, torch.float64, memory_format=torch.channels_last)
    twin = copy.deepcopy(model)
    step, plain = stepper(model, kind), kind(twin.parameters(), 1e-2, eps=1e-2)
    schedulers = [torch.optim.lr_scheduler.ExponentialLR(each, 0.5) for each in (step.optimizer, plain)]
    for count in (3, 3, 2):
        images = random_images(model, count)
        loss = twin(images, LABELS[:count]).loss
        plain.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.5)
        plain.step()
        step.optimizer.zero_grad()
        torch.testing.assert_close(step(images, LABELS[:count]).loss, loss, rtol=1e-6, atol=0)
        for scheduler in schedulers:
            scheduler.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_bad_batch_changes_nothing(kind):
    model = small_model().to(DEVICE)
    step = stepper(model, kind)
    step(random_images(model, 3), LABELS)
    before, state = copy.deepcopy(model), copy.deepcopy(step.optimizer.state_dict()["state"])
    assert step(random_images(model, 3) * torch.nan, LABELS).loss.isnan()
    assert_same_weights(model, before)
    torch.testing.assert_close(step.optimizer.state_dict()["state"], state, rtol=0, atol=0)
    assert (step.skipped, step.skipped_in_a_row) == (1, 1)
    assert step(random_images(model, 3), LABELS).loss.isfinite()
    assert (step.skipped, step.skipped_in_a_row) == (1, 0)


def test_warm_up_and_replay_leave_no_trace(request):
    model = small_model()
    twin, batches = copy.deepcopy(model), [random_images(model, count) for count in (3, 3, 2, 3)]
    step = stepper(model)
    losses = [step(images, LABELS[: len(images)]).loss for images in batches]
    captures, step = request.getfixturevalue("replayed"), stepper(twin)
    assert [step(images, LABELS[: len(images)]).loss for images in batches] == losses
    assert_same_weights(model, twin)
    assert len(captures) == 2


def test_a_callers_autocast_changes_nothing():
    models, images = [small_model()], torch.rand(3, 1, 16, 32)
    models.append(copy.deepcopy(models[0]))
    for model, outer in zip(models, (False, True), strict=True):
        step = fastmsf.TrainStep(model, torch.optim.AdamW(model.parameters()), autocast=torch.bfloat16)
        with torch.autocast("cpu", enabled=outer):
            for _ in range(2):
                step(images, LABELS)
    assert_same_weights(*models)


def test_a_part_frozen_later_stops_changing(replayed):
    model = small_model()
    step = stepper(model)
    step(random_images(model, 3), LABELS)
    before = copy.deepcopy(model.msfn.requires_grad_(False).eval())
    step(random_images(model, 3), LABELS)
    assert_same_weights(model.msfn, before)
    assert len(replayed) == 2


@pytest.mark.parametrize("architecture", ["msfarn", "msrn"])
def test_two_seeded_runs_are_identical(architecture, deterministic):
    models = []
    for _ in range(2):
        torch.manual_seed(1)
        models.append(small_model(architecture).to(DEVICE))
        step = fastmsf.TrainStep(models[-1], torch.optim.AdamW(models[-1].parameters()))
        for _ in range(3):
            step(random_images(models[-1], 3), LABELS)
    assert_same_weights(*models)
