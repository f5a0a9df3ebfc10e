"""Whole models on real crops through the compiled kernels: on a GPU, or else by `make emulate-models`."""

import copy

import pytest
import torch

import fastmsf
from fastmsf.diagnostics.op_cases import relative_error
from fastmsf.models import ARCHITECTURES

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


@pytest.mark.parametrize("half", [False, True], ids=["float32", "bfloat16"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_base_takes_the_training_step_of_its_reference(real_data, architecture, half):
    """Against float64, the kernels may err twice as much as the reference does at their precision."""
    start = ARCHITECTURES[architecture](size="base").to(DEVICE, memory_format=torch.channels_last)
    pictures, labels = crops(real_data, 2)
    images = start.preprocess(pictures)

    def step(backend, dtype, half):
        """The loss, and how far the step moves each weight and running statistic."""
        model = copy.deepcopy(start).to(dtype)
        with fastmsf.use_backend(backend), torch.autocast(DEVICE, torch.bfloat16, half):
            loss = model(images, labels).loss
        loss.backward()
        torch.optim.SGD(model.parameters(), 1.0).step()
        before = start.state_dict()
        return {"loss": loss.detach(), **{key: new - before[key] for key, new in model.state_dict().items()}}

    wanted, peer = step("reference", torch.float64, False), step("reference", torch.float32, half)
    with recorded_launches() as launches:
        actual = step("triton", torch.float32, half)
    own = {"msfarn": {"offset_sample", "cbam"}, "msrn": {"self_relation"}}[architecture]
    assert ops_launched(launches) == {"norm_act", "ctc_loss", *own}
    losses = [each.pop("loss").item() for each in (actual, peer, wanted)]
    assert losses[0] == pytest.approx(losses[2], rel=1e-2 if half else 1e-5)
    errors = [{key: relative_error(each[key], wanted[key]) for key in wanted} for each in (actual, peer)]
    medians = [torch.tensor(list(each.values())).median().item() for each in errors]
    print(f"{len(launches.kernels)} launches; losses {losses}; median errors {medians}")
    # A tensor of a few values can be lucky in the reference, so it is allowed the median error too.
    for key in wanted:
        assert errors[0][key] <= 2 * max(errors[1][key], medians[1]) + 1e-4, key
