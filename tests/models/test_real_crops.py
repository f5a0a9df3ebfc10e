"""Whole models on real crops through the compiled kernels: on a GPU, or else by `make emulate-models`."""

import copy
import math
from functools import partial
from statistics import median

import pytest
import torch

import fastmsf
from fastmsf.diagnostics.op_cases import relative_error
from fastmsf.models import ARCHITECTURES
from fastmsf.nn.conv_norm import ConvNorm

from ..ops.compare import DEVICE, recorded_launches

pytestmark = pytest.mark.usefixtures("compiled_kernels")


def crops(real_data, count):
    dataset = fastmsf.WordDataset(real_data / "train/iiit5k")
    return zip(*(dataset[index * 97] for index in range(count)), strict=True)


def ops_launched(launches):
    names = " ".join(launches.kernels)
    return {op for op in ("offset_sample", "cbam", "norm_act", "self_relation", "ctc_loss") if op in names}


@pytest.mark.parametrize("half", [False, True], ids=["float32", "bfloat16"])
def test_the_bundled_model_reads_as_its_reference_does(real_data, half):
    model = fastmsf.load().to(DEVICE).eval()
    pictures, labels = crops(real_data, 8)
    images = model.preprocess(pictures)

    def logits(backend, half):
        with fastmsf.use_backend(backend), torch.no_grad(), torch.autocast(DEVICE, torch.bfloat16, half):
            return model(images).logits

    wanted, peer = logits("reference", False), logits("reference", half)
    with recorded_launches() as launches:
        actual = logits("triton", half)
    assert ops_launched(launches) >= {"offset_sample", "cbam", "norm_act"}
    texts = model.decode(actual)
    assert texts == model.decode(wanted)
    assert sum(text.lower() == label.lower() for text, label in zip(texts, labels, strict=True)) >= 6
    errors = relative_error(actual, wanted), relative_error(peer, wanted)
    print(f"{texts}; the logits err by {errors[0]:.1e}, and the reference's by {errors[1]:.1e}")
    assert errors[0] <= 2 * errors[1] + 1e-4


def test_the_bundled_model_reads_lines_as_its_reference_does(real_data):
    model, receipts = fastmsf.load().to(DEVICE), fastmsf.WordDataset(real_data / "lines/receipts")
    lines = [image for image, label in map(receipts.__getitem__, range(60)) if len(label) > 25][:2]
    with fastmsf.use_backend("reference"):
        wanted = model.read(lines, second_look=False)
    with fastmsf.use_backend("triton"), recorded_launches() as launches:
        actual = model.read(lines, second_look=False)
    assert len(lines) == 2 and ops_launched(launches) >= {"offset_sample", "cbam"}
    assert [each.text for each in actual] == [each.text for each in wanted]
    assert [each.confidence for each in actual] == pytest.approx(
        [each.confidence for each in wanted], abs=0.01
    )


@pytest.mark.parametrize("half", [False, True], ids=["float32", "bfloat16"])
@pytest.mark.filterwarnings("ignore:the untrained rectifier")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_base_takes_the_training_step_of_its_reference(real_data, architecture, half):
    """Against float64, the kernels may err twice as much as the reference does at their precision.

    In a new deep network, the few ReLUs that rounding tips over change every earlier gradient, in bfloat16
    beyond recognition. So the references record each unit's output, and then go on from the kernels'.
    """
    start = ARCHITECTURES[architecture](size="base").to(DEVICE, memory_format=torch.channels_last)
    if architecture == "msfarn":  # or no gradient would reach the rectifier
        torch.nn.init.normal_(start.msfn.head.weight, std=0.01)
    pictures, labels = crops(real_data, 2)
    images = start.preprocess(pictures)

    def step(backend, dtype, half, adopted=None):
        """The loss, each unit's output, the gradients, and the running statistics after them."""
        model, outputs = copy.deepcopy(start).to(dtype), {}

        def record(name, unit, args, out):
            outputs[name] = out.detach().clone()
            if adopted:
                out.data.copy_(adopted[name])

        for name, unit in model.named_modules():
            if isinstance(unit, ConvNorm):
                unit.register_forward_hook(partial(record, name))
        with fastmsf.use_backend(backend), torch.autocast(DEVICE, torch.bfloat16, half):
            loss = model(images, labels).loss
        loss.backward()
        gradients = {name: weight.grad for name, weight in model.named_parameters()}
        return loss.item(), outputs, gradients, dict(model.named_buffers())

    with recorded_launches() as launches:
        actual = step("triton", torch.float32, half)
    own = {"msfarn": {"offset_sample", "cbam"}, "msrn": {"self_relation"}}[architecture]
    assert ops_launched(launches) == {"norm_act", "ctc_loss", *own}
    wanted = step("reference", torch.float64, False, actual[1])
    peer = step("reference", torch.float32, half, actual[1])

    print(f"loss: {actual[0]} for {wanted[0]}")
    assert actual[0] == pytest.approx(wanted[0], rel=3e-3 if half else 1e-5)
    for part, what in enumerate(["outputs", "gradients", "statistics"], 1):
        ours, theirs = (
            [relative_error(run[part][name], truth) for name, truth in wanted[part].items()]
            for run in (actual, peer)
        )
        # Not tensor by tensor: a small one's error is a few random numbers, and either side can be lucky.
        for summary, factor in (median, 2), (max, 4 if half else 2):
            print(f"{what}: {summary.__name__} error {summary(ours):.1e}; reference {summary(theirs):.1e}")
            assert summary(ours) <= factor * summary(theirs) + 1e-5, what
        assert all(map(math.isfinite, ours)), what
        assert max(theirs) < 0.25, f"the yardstick for the {what} is too coarse to prove anything"
