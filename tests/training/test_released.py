"""What version 0.1.0 wrote still opens, and its runs end where it would have ended them."""

import tarfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import fastmsf
from fastmsf.training.state import read_state, write_state

from ..samples import WORDS
from .runs import logged


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("released") / "files.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for settings in tmp_path.glob("*/settings.toml"):
        settings.write_text(settings.read_text().replace("FOLDER", tmp_path.as_posix()))
    return tmp_path


def test_a_checkpoint_gives_the_same_logits_on_an_lmdb(stored):
    pictures, labels = zip(*fastmsf.WordDataset(stored / "words"), strict=True)
    assert list(labels) == WORDS
    model = fastmsf.load(stored / "model.safetensors")
    logits = model(model.preprocess(pictures), labels).logits[:, :2]
    torch.testing.assert_close(
        logits, load_file(stored / "wanted.safetensors")["logits"], rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_paused_run_takes_the_same_last_step(stored, optimizer):
    out, wanted = stored / optimizer, load_file(stored / "wanted.safetensors")
    paused = fastmsf.load(out / "last.safetensors")
    resumed = fastmsf.train(out=out, resume=True)
    before, after = (
        torch.cat([each.flatten() for each in model.msfn.parameters()]) for model in (paused, resumed)
    )
    end = torch.cat([wanted[f"{optimizer}/{name}"].flatten() for name, _ in resumed.msfn.named_parameters()])
    assert (after - end).norm() < 0.01 * (before - end).norm()
    assert logged({"out": out}, "validation_samples") == [(2, 8), (3, 8)]


def test_its_best_score_is_not_compared_with_those_of_another_protocol(stored):
    model, _, position = read_state(state := stored / "adamw/state.safetensors")
    position.best = [100.0, 1.0]
    write_state(state, model, torch.optim.AdamW(model.parameters()), position)
    fastmsf.train(out=stored / "adamw", resume=True)
    assert read_state(state).position.best[0] == 0
