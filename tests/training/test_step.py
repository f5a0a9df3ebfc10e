import copy
import weakref

import pytest
import torch

import fastmsf
from fastmsf._plumbing.graphs import Graphs
from fastmsf.training import step as step_module

from ..ops.compare import DEVICE
from ..samples import assert_same_weights, random_images, small_model

LABELS = ["hello", "a1", "zz"]
OPTIMIZERS = [torch.optim.AdamW, torch.optim.RMSprop]


@pytest.fixture(params=["plain", "replayed"])
def each_path(request):
    """A card takes the second of these by itself."""
    if request.param == "replayed" and DEVICE == "cpu":
        request.getfixturevalue("replayed")


def stepper(model, kind=torch.optim.AdamW, **options):
    # A large eps, or these optimisers would magnify rounding in gradients that are all but zero.
    return fastmsf.TrainStep(
        model, kind(model.parameters(), 1e-2, eps=1e-2), autocast=None, clip=0.5, **options
    )


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_it_equals_a_plain_loop_with_a_scheduler_and_a_short_batch(kind, deterministic, each_path):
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
def test_a_bad_batch_changes_nothing(kind, each_path):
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


def test_warm_up_and_replay_leave_no_trace(replayed):
    model = small_model()
    twin, batches = copy.deepcopy(model), [random_images(model, count) for count in (3, 3, 2, 3)]
    step = stepper(model, capture=False)
    losses = [step(images, model.encode(LABELS[: len(images)])).loss for images in batches]
    assert not replayed
    step = stepper(twin)
    assert [step(images, model.encode(LABELS[: len(images)])).loss for images in batches] == losses
    assert_same_weights(model, twin)
    assert len(replayed) == 2


def test_synchronised_norms_run_once_a_step_even_for_a_new_shape(replayed):
    """Each run is a collective, and another rank's batch may have a shape that it has seen."""
    model, runs = torch.nn.SyncBatchNorm.convert_sync_batchnorm(small_model()), []
    norm = next(module for module in model.modules() if isinstance(module, torch.nn.SyncBatchNorm))
    norm.register_forward_hook(lambda *_: runs.append(None))
    stepper(model)(random_images(model, 3), LABELS)
    assert len(runs) == 1


def test_a_graph_keeps_no_history_of_its_images(replayed):
    model, sources = small_model(), []
    step = stepper(model)
    for _ in range(2):
        source = random_images(model, 3).requires_grad_()
        sources.append(weakref.ref(source))
        step(source / 2, LABELS)
        del source
    assert [source() is None for source in sources] == [True, True]


def test_a_failed_capture_costs_no_step(replayed, monkeypatch):
    def fail(self, run, device):
        run()
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(Graphs, "capture", fail)
    model = small_model()
    twin, images = copy.deepcopy(model), random_images(model, 3)
    stepper(twin, capture=False)(images, ["12345678"] * 3)
    with pytest.warns(RuntimeWarning, match="not permitted"):
        stepper(model)(images, ["12345678"] * 3)
    assert_same_weights(model, twin)


def test_a_replay_that_writes_no_gradient_is_not_trusted(replayed, monkeypatch):
    monkeypatch.setattr(Graphs, "capture", lambda self, run, device: lambda result=run(): result)  # noqa: B008
    model = small_model()
    with pytest.warns(RuntimeWarning, match="another result"):
        assert stepper(model)(random_images(model, 3), LABELS).loss.isfinite()


def copied_state(model):
    return copy.deepcopy(model.state_dict())


MOVES = {
    "there and back": lambda model: model.double().float(),
    "assigned": lambda model: model.load_state_dict(copied_state(model), assign=True),
    "a part replaced": lambda model: setattr(model, "msfn", copy.deepcopy(model.msfn)),
}


@pytest.mark.parametrize("move", MOVES)
def test_moved_weights_are_captured_anew_and_keep_learning(replayed, move):
    model = small_model()
    twin, images = copy.deepcopy(model), random_images(model, 3)
    moved, unmoved = stepper(model), stepper(twin, capture=False)
    for batch in images, images * torch.nan, images:
        moved(batch, ["12345678"] * 3), unmoved(batch, ["12345678"] * 3)
        MOVES[move](model)
    assert_same_weights(model, twin)
    assert len(replayed) == 2


def test_each_back_end_has_its_own_graph(replayed):
    model = small_model()
    step = stepper(model)
    for backend in "auto", "reference", "auto":
        with fastmsf.use_backend(backend):
            step(random_images(model, 3), LABELS)
    assert len(replayed) == 2


def test_labels_of_every_length_need_few_shapes_and_keep_their_own_logits(replayed):
    model = small_model(any_width=True, max_length=200)
    step = stepper(model)
    shapes = {step._padded(model.encode(["a" * length], trim=True)).shape[1] for length in range(201)}
    assert (len(shapes), max(shapes)) == (9, 201)
    assert step(random_images(model, 3), LABELS).logits.shape[1] == len("hello") + 1


def test_the_step_works_without_torchs_private_names(replayed, monkeypatch):
    model = small_model()
    twin, images = copy.deepcopy(model), random_images(model, 3)

    def train(step):
        for batch in images, images * torch.nan:
            step(batch, LABELS)

    train(stepper(twin))
    monkeypatch.delattr(torch, "_foreach_copy_")
    monkeypatch.setattr(step_module, "_step_unless", lambda optimizer, skip: optimizer.step())
    monkeypatch.setattr(step_module, "_fused_steps_can_skip", step_module._fused_steps_can_skip.__wrapped__)
    train(stepper(model))
    assert_same_weights(model, twin)


def test_a_callers_autocast_changes_nothing(each_path):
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
