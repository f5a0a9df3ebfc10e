import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import fastmsf
from fastmsf.training import Settings, TrainingStopped
from fastmsf.training.schedule import rate_share
from fastmsf.training.settings import read_settings
from fastmsf.training.state import RunFolder

from ..samples import SMALL, WORDS, assert_same_weights, small_model, write_words


@pytest.fixture
def run(tmp_path):
    """Settings for a short run on a CPU."""
    data = write_words(tmp_path / "words")
    return {
        "data": data,
        "model": SMALL,
        "steps": 4,
        "batch_size": 4,
        "log_every": 1,
        "device": "cpu",
        "out": tmp_path / "run",
    }


def logged(run, key):
    rows = map(json.loads, (run["out"] / "metrics.jsonl").read_text().splitlines())
    return [(row["step"], row[key]) for row in rows if key in row]


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize("arch", ["msfarn", "msrn"])
def test_four_steps_equal_two_and_two(run, arch, optimizer):
    run |= {"data": [run["data"], "synthetic"], "arch": arch, "optimizer": optimizer}
    run["model"] = SMALL | {"channels": 3}  # so that even the stem's layout matters
    whole = fastmsf.train(**run)
    losses = logged(run, "loss")
    fastmsf.train(**run, overwrite=True, on_progress=lambda status: status.step == 2)
    assert logged(run, "loss") == losses[:2]
    with (run["out"] / "metrics.jsonl").open("a") as log:
        log.write('{"step": 3, "loss": 1}\n{"step": 4, "lo')  # as a kill leaves it
    assert_same_weights(fastmsf.train(out=run["out"], resume=True, workers=1), whole)
    assert_same_weights(fastmsf.load(run["out"] / "last.safetensors"), whole)
    assert logged(run, "loss") == losses


def test_a_run_validates_and_logs(run):
    lines = []
    fastmsf.train(**run, validation=run["data"], validate_every=3, tensorboard=True, say=lines.append)
    assert logged(run, "validation_samples") == [(3, 8), (4, 8)]
    assert fastmsf.load(run["out"] / "best.safetensors").charset == "".join(sorted(set("".join(WORDS))))
    assert (run["out"] / "samples.png").exists()
    assert b"rectification" in next((run["out"] / "tensorboard").iterdir()).read_bytes()
    assert any("Protocol 36" in line for line in lines)


def test_epochs_and_minutes_bound_a_run(run):
    fastmsf.train(**run | {"steps": None, "epochs": 1.5})
    assert len(logged(run, "loss")) == 3
    fastmsf.train(**run | {"steps": None, "minutes": 1e-9}, overwrite=True)
    assert len(logged(run, "loss")) == 1
    assert [rate_share(progress) for progress in (0, 0.1, 0.6, 1)] == [0, 1, 0.5, 0]


def test_a_run_is_never_lost_by_accident(run):
    model = fastmsf.train(**run)
    before = {path: path.read_bytes() for path in run["out"].iterdir()}
    with pytest.raises(FileExistsError, match="already holds a run"):
        fastmsf.train(**run)
    with pytest.raises(ValueError, match="has steps = 4, not 9"):
        fastmsf.train(**run | {"steps": 9}, resume=True)
    with pytest.raises(ValueError, match="no usable sample"):
        fastmsf.train(**run, charset="#", overwrite=True)
    assert {path: path.read_bytes() for path in run["out"].iterdir()} == before
    assert_same_weights(fastmsf.train(**run, resume=True), model)


def test_a_fault_in_validation_costs_no_training(run, monkeypatch):
    def fail(*_, **__):
        raise MemoryError

    monkeypatch.setattr("fastmsf.training.loop.evaluate", fail)
    with pytest.raises(MemoryError):
        fastmsf.train(**run, validation=run["data"], validate_every=3)
    assert RunFolder(run["out"]).read_state().position.step == 3


def test_validation_data_without_an_image_is_refused_at_once(run, tmp_path):
    (tmp_path / "gt.txt").write_text("absent.png\tword\n")
    with pytest.raises(ValueError, match=r"(?s)no sample to validate.*absent\.png"):
        fastmsf.train(**run, validation=tmp_path / "gt.txt")


def test_a_resumed_run_keeps_the_batch_size_that_it_began_with(run):
    run |= {"batch_size": None, "steps": None, "epochs": 16}
    fastmsf.train(**run, on_progress=lambda status: True)
    folder = RunFolder(run["out"])
    model, _, position = folder.read_state()
    position.images_a_step = 16  # as if another device had chosen it
    folder.write_state(model, torch.optim.AdamW(model.parameters()), position)
    fastmsf.train(**run, resume=True)
    assert folder.read_state().position.step == 8


def test_overwriting_keeps_the_checkpoint_that_the_new_run_starts_from(run):
    fastmsf.train(**run)
    with pytest.raises(ValueError, match="would delete"):
        fastmsf.train(**run, init=run["out"] / "last.safetensors", overwrite=True)


def test_fine_tuning_grows_the_charset_and_freezes_parts(run, tmp_path):
    source, lines = small_model("msfarn", "abc"), []
    source.save(tmp_path / "source.safetensors")
    run |= {"data": write_words(tmp_path / "new", ["Bé", "cab"]), "init": tmp_path / "source.safetensors"}
    tuned = fastmsf.train(**run, freeze=["backbone"], say=lines.append)
    assert tuned.charset == "abcé"
    assert "kept 3 of its 3 symbols" in lines[0]
    assert_same_weights(tuned.parts()["backbone"], source.parts()["backbone"])
    assert not torch.equal(tuned.msfn.head.weight, source.msfn.head.weight)


def test_an_unreadable_image_is_named_counted_once_and_skipped(run):
    (run["data"] / "images/2.png").write_bytes(b"broken")
    lines = []
    fastmsf.train(**run, say=lines.append)
    assert sum("2.png" in line for line in lines) == 1
    assert any(line.startswith("1 left out: unreadable image") for line in lines)


def test_repeated_bad_steps_stop_the_run_with_the_cause(run, tmp_path):
    broken = small_model()
    broken.head.ctc.bias.data[0] = torch.nan
    broken.save(tmp_path / "broken.safetensors")
    with pytest.raises(TrainingStopped, match=r"10 steps in a row.*ctc\.bias is not finite"):
        fastmsf.train(**run | {"steps": 50}, init=tmp_path / "broken.safetensors")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first_and_then_takes_effect(run, number):
    def signal_at_two(status):
        if status.step == 2:
            os.kill(os.getpid(), number)

    previous = signal.signal(number, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fastmsf.train(**run, on_progress=signal_at_two)
    finally:
        signal.signal(number, previous)
    steps = []
    fastmsf.train(**run, resume=True, on_progress=lambda status: steps.append(status.step))
    assert steps == [4]


def test_two_ranks_see_different_data_and_end_equal(run, tmp_path):
    (tmp_path / "run.toml").write_text(Settings(**run, validation=run["data"]).to_toml())
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--standalone"]
    command += ["--local-addr", "127.0.0.1", "-m", "tests.training.two_ranks", str(tmp_path)]
    subprocess.run(command, check=True, timeout=300)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert sorted(first[0] + second[0]) == sorted(WORDS)
    assert_same_weights(*(fastmsf.load(tmp_path / f"{rank}.safetensors") for rank in range(2)))
    assert logged(run, "skipped_steps") == [(1, 0), (2, 1), (3, 1), (4, 1)]
    assert logged(run, "validation_samples") == [(4, 8)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"step": 3}, "did you mean steps"),
        ({"steps": 0}, "steps must be positive"),
        ({"steps": "3"}, "steps must be of type int"),
        ({"weights": [1, 2]}, "2 weights for 1"),
        ({"arch": "crnn"}, "crnn"),
        ({"model": {"depth": 3}}, "no option 'depth'"),
        ({"freeze": ["legs"]}, "legs"),
        ({"device": "abacus"}, "abacus"),
        ({"data": "synthetic", "epochs": 1}, "no epochs"),
    ],
)
def test_bad_settings_are_named_before_anything_is_written(run, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fastmsf.train(**run | change)
    assert not run["out"].exists()


@pytest.mark.parametrize("recipe", sorted(Path("recipes").glob("*.toml")), ids=str)
def test_every_recipe_reaches_a_checkpoint_on_a_stand_in(run, recipe):
    values = read_settings(recipe, {})
    run |= {"data": [name if name == "synthetic" else run["data"] for name in values["data"]], "steps": 1}
    run |= {
        "validation": [],
        "fonts": [],
        "words": None,
        "model": {"image_size": (16, 32)},
        "precision": "fp32",
    }
    model = fastmsf.train(recipe, **run, optimizer="adamw")
    assert fastmsf.load(run["out"] / "last.safetensors").config == model.config
    assert model.config["size"] == values["model"]["size"]


def test_the_loss_falls_on_real_crops(real_data, run):
    run |= {
        "data": real_data / "train",
        "model": {"size": "tiny"},
        "batch_size": 16,
        "steps": 60,
        "log_every": 15,
    }
    fastmsf.train(**run)
    losses = [loss for _, loss in logged(run, "loss")]
    assert losses[-1] < 0.8 * losses[0]
