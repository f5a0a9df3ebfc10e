import json
import os
import zlib

import pytest
import safetensors.torch
import torch

import fastmsf
from fastmsf.models import ARCHITECTURES, checkpoint

from ..samples import assert_same_weights, small_model


@pytest.fixture
def saved(tmp_path):
    small_model().save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_file_alone_rebuilds_the_model(architecture, tmp_path):
    model = small_model(architecture, 'aé"\\ ক', channels=3, ctc_weight=0)
    model.to(memory_format=torch.channels_last).save(tmp_path / "new" / "model.safetensors")
    generator = torch.get_rng_state()
    loaded = fastmsf.load(tmp_path / "new" / "model.safetensors")
    assert (type(loaded), loaded.config, loaded.training) == (type(model), model.config, False)
    assert_same_weights(loaded, model)
    assert torch.equal(generator, torch.get_rng_state())


def test_half_precision_halves_the_file_and_loads_as_float32(saved):
    size, model = saved.stat().st_size, fastmsf.load(saved)
    model.save(saved, half=True)
    assert saved.stat().st_size < 0.55 * size
    torch.testing.assert_close(fastmsf.load(saved).state_dict(), model.state_dict(), rtol=1e-3, atol=1e-7)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        small_model().save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-100],
        lambda data: b"",
        lambda data: data[:-9] + b"\x01" * 9,
        lambda data: b"PK" + data,
    ],
)
def test_damage_is_named(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ValueError, match=r"model\.safetensors is damaged"):
        fastmsf.load(saved)


def test_changed_metadata_fails_the_checksum(saved):
    with safetensors.safe_open(saved, "pt") as file:
        metadata = file.metadata()
    metadata["charset"] = metadata["charset"][::-1]
    saved.write_bytes(safetensors.torch.save(safetensors.torch.load(saved.read_bytes()), metadata))
    with pytest.raises(ValueError, match="checksum"):
        fastmsf.load(saved)


STEPS = {"image_size": [32, 100], "channels": 1, "resize": "bilinear", "range": [-1, 1]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "pt"}, "not a fastmsf model"),
        ({"format_version": "3"}, "version 3.*upgrade"),
        ({"architecture": "crnn"}, "crnn"),
        ({"charset": "ab"}, "size mismatch"),
        ({"options": "{"}, "damaged"),
        ({"preprocessing": json.dumps(STEPS | {"resize": "pad"})}, "resize = 'pad'"),
        ({"preprocessing": json.dumps(STEPS | {"range": [0, 1]})}, r"range = \[0, 1\]"),
        ({"preprocessing": json.dumps(STEPS | {"widths": [100, 128]})}, "squeeze|widths"),
    ],
)
def test_foreign_metadata_is_named(saved, change, message):
    tensors, metadata = checkpoint.read_tensors(saved, "model")
    checkpoint.write_tensors(saved, "model", tensors, metadata | change)
    with pytest.raises(ValueError, match=message):
        fastmsf.load(saved)


@pytest.mark.parametrize(
    ("architecture", "size", "digest"),
    [
        ("msfarn", "base", 1679049662),
        ("msfarn", "small", 2076741706),
        ("msfarn", "mini", 3959287720),
        ("msfarn", "tiny", 1770605253),
        ("msrn", "base", 1871916259),
        ("msrn", "mini", 3455594695),
        ("msrn", "tiny", 2808588870),
    ],
)
def test_released_sizes_keep_their_tensors(architecture, size, digest):
    """Checkpoints name a size, so a change here needs a new format version and a migration."""
    with torch.device("meta"):
        weights = ARCHITECTURES[architecture](size=size).state_dict()
    assert zlib.crc32(json.dumps({name: weights[name].shape for name in sorted(weights)}).encode()) == digest
