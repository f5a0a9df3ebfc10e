import pytest
import torch
from torch import nn

import fastmsf
from fastmsf.models import ARCHITECTURES
from fastmsf.models.transfer import transfer

from ..samples import assert_same_weights, random_images, small_model


def network(channels=12, stride=4):
    return nn.Sequential(nn.Conv2d(1, channels, 3, stride, 1), nn.BatchNorm2d(channels), nn.ReLU())


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_backbone_trains_saves_loads_and_transfers(architecture, tmp_path):
    given = network()
    model = small_model(architecture, backbone=given)
    assert given.training and given[1].num_batches_tracked == 0
    images, path = random_images(model, 2), tmp_path / "own.safetensors"
    model(images, ["ab", "c"]).loss.backward()
    assert given[0].weight.grad.any()
    model.save(path)
    assert torch.equal(fastmsf.load(path, backbone=network())(images).logits, model.eval()(images).logits)
    assert_same_weights(transfer(model, charset="xy").model.own_backbone(), given)
    with pytest.raises(ValueError, match=r"a Sequential.*backbone=network"):
        fastmsf.load(path)
    with pytest.raises(ValueError, match="does not fit this backbone"):
        fastmsf.load(path, backbone=network(16))


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        (nn.Conv2d(3, 8, 3), r"cannot take images of shape \(2, 1, 16, 32\)"),
        (nn.Flatten(), r"gives shape \(2, 512\)"),
        (network(stride=32), "1 columns for 32 pixels"),
    ],
)
def test_a_broken_contract_is_named(backbone, message):
    with pytest.raises(ValueError, match=message):
        small_model(backbone=backbone)
