"""Whole models on the kernels: agreement with the reference, and the budgets that need no GPU."""

import copy
from collections import Counter
from contextlib import nullcontext
from unittest import mock

import pytest
import torch

import fastmsf
from fastmsf.diagnostics.op_cases import relative_error
from fastmsf.models import ARCHITECTURES
from fastmsf.ops import probe

from ..ops.compare import DEVICE, recorded_launches
from ..ops.dry_run import compiled_variants
from ..ops.meta import ChannelsLast, on_meta
from ..samples import random_images, small_model

each_architecture = pytest.mark.parametrize("architecture", ARCHITECTURES)


def loss_and_gradients(model, images, labels, backend):
    model.zero_grad()
    with fastmsf.use_backend(backend):
        loss = model(images, labels).loss
        loss.backward()
    return {"loss": loss.detach(), **{name: weight.grad for name, weight in model.named_parameters()}}


def assert_back_ends_agree(model, images, labels):
    """Both against the reference in float64. The kernels may err twice as much, plus a rounding floor."""
    exact, plain = copy.deepcopy(model).double(), copy.deepcopy(model)
    wanted = loss_and_gradients(exact, images, labels, "reference")
    peer = loss_and_gradients(plain, images, labels, "reference")
    with recorded_launches() as launches:
        actual = loss_and_gradients(model, images, labels, "triton")
    assert "ctc_loss" in " ".join(launches.kernels)
    for name, truth in wanted.items():
        assert relative_error(actual[name], truth) <= 2 * relative_error(peer[name], truth) + 1e-4, name
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=1e-4, atol=1e-5)


@each_architecture
def test_loss_and_gradients_agree(architecture):
    model = small_model(architecture).to(DEVICE)
    assert_back_ends_agree(model, random_images(model, 2), ["ab", "c1d"])


def test_training_steps_on_real_crops_agree(real_data):
    dataset = fastmsf.WordDataset(real_data / "train/iiit5k")
    model = small_model().to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for start in (0, 2):
        pictures, labels = zip(dataset[start], dataset[start + 1], strict=True)
        assert_back_ends_agree(model, model.preprocess(pictures), labels)
        optimizer.step()


def test_reading_agrees():
    model = small_model(bidirectional=True, max_length=3).to(DEVICE)
    images = random_images(model, 2)
    with fastmsf.use_backend("reference"):
        wanted = model.read(images)
    with fastmsf.use_backend("triton"):
        actual = model.read(images)
    assert [(each.text, each.confidence) for each in actual] == [
        (each.text, pytest.approx(each.confidence, rel=1e-2)) for each in wanted
    ]


def test_base_makes_at_most_750_launches_whatever_the_labels():
    model, counts = fastmsf.MSFARN().to(DEVICE), []
    images = random_images(model, 2)
    for length in (1, 5, 25):  # the first call also looks for slips in the labels
        targets = model.encode(["a" * length] * 2, trim=True)
        model.zero_grad()
        with fastmsf.use_backend("triton"), recorded_launches(execute=False) as launches:
            model(images, targets).loss.backward()
        counts.append(len(launches))
    assert counts[1] == counts[2] <= 750, Counter(launches.kernels + launches.aten)


@each_architecture
def test_no_value_is_read_on_the_host(architecture):
    """A meta tensor has no values, so any host sync raises."""
    model = ARCHITECTURES[architecture](size="tiny").to("meta")
    images, targets = random_images(model, 2), model.encode(["ab", "c"])
    with fastmsf.use_backend("triton"), recorded_launches(execute=False) as launches:
        model(images, targets).loss.backward()
        model(images)
    assert launches.kernels


@each_architecture
def test_forward_and_backward_compile_to_one_graph(architecture):
    torch.compiler.reset()
    model = small_model(architecture, image_size=(8, 16), max_length=2).to(DEVICE)
    images, targets = random_images(model, 2), model.encode(["ab", "c"])
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    twin = copy.deepcopy(model)
    twin.compile(fullgraph=True, backend=backend)
    # The interpreter is slow, and each op's own tests run its kernels under the compiler.
    with (
        nullcontext()
        if DEVICE == "cuda"
        else mock.patch("triton.runtime.interpreter.InterpretedFunction.run")
    ):
        results = loss_and_gradients(twin, images, targets, "triton")
    assert ["fastmsf.norm_act" in code for code in graphs] == [True]
    assert not [name for name, gradient in results.items() if gradient is None]
    if DEVICE == "cuda":
        torch.testing.assert_close(
            results, loss_and_gradients(model, images, targets, "triton"), rtol=1e-3, atol=1e-4
        )


@pytest.mark.parametrize(("capability", "accepted"), [((7, 5), False), ((8, 0), True)])
def test_auto_declines_old_cards_with_one_warning(monkeypatch, recwarn, capability, accepted):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr("fastmsf.kernels.common.card_at", mock.Mock())
    card = 100 + capability[0]
    assert [probe.triton_runs(card, "cbam"), probe.triton_runs(card, "norm_act")] == [accepted] * 2
    assert ["sm_75" in str(warning.message) for warning in recwarn] == [True] * (not accepted)


def every_batch_and_length():
    model = on_meta(fastmsf.MSFARN())
    for batch in range(1, 65):
        targets = model.encode(["a" * (batch % 25 + 1)] * batch, trim=True)
        with ChannelsLast():
            model(random_images(model, batch), targets).loss.backward()


def test_base_compiles_for_sm_90_in_few_variants_without_spills():
    variants = compiled_variants(__name__, 90, "every_batch_and_length")
    assert not [variant for variant in variants if variant.stack]
    assert {variant.load for variant in variants if variant.name in ("cbam_forward", "cbam_backward")} == {16}
    assert len(variants) <= 45, Counter(variant.name for variant in variants)
