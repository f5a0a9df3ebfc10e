"""Nothing in a run's folder is lost, and a run resumes on its own data alone."""

import os
import shutil
import signal
from contextlib import contextmanager

import pytest
import torch

import fastmsf
from fastmsf.training import TrainingStopped
from fastmsf.training.state import read_state

from ..samples import assert_same_weights, draw_word, small_model
from .runs import contents, logged


def pause(status):
    return True


def saved_step(run):
    return read_state(run["out"] / "state.safetensors").position.step


@contextmanager
def handled(number, handler=signal.default_int_handler):
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


def test_a_run_is_never_lost_by_accident(run):
    model = fastmsf.train(**run)
    before = contents(run["out"])
    with pytest.raises(FileExistsError, match="already holds a run"):
        fastmsf.train(**run)
    with pytest.raises(ValueError, match="has steps = 4, not 9"):
        fastmsf.train(**run | {"steps": 9}, resume=True)
    with pytest.raises(ValueError, match="no usable sample"):
        fastmsf.train(**run, charset="#", overwrite=True)
    assert contents(run["out"]) == before
    assert_same_weights(fastmsf.train(**run, resume=True), model)


def test_overwriting_keeps_the_checkpoint_that_the_new_run_starts_from(run):
    fastmsf.train(**run)
    with pytest.raises(ValueError, match="would delete"):
        fastmsf.train(**run, init=run["out"] / "last.safetensors", overwrite=True)


def test_overwriting_waits_for_a_good_step(run, tmp_path, monkeypatch):
    run["steps"] = 2
    fastmsf.train(**run)
    before, broken = contents(run["out"]), small_model()
    broken.head.ctc.bias.data[0] = torch.nan
    broken.save(tmp_path / "broken.safetensors")
    with pytest.raises(TrainingStopped):
        fastmsf.train(**run, init=tmp_path / "broken.safetensors", overwrite=True)
    step = fastmsf.TrainStep.__call__
    monkeypatch.setattr(
        fastmsf.TrainStep, "__call__", lambda *args: signal.raise_signal(signal.SIGINT) or step(*args)
    )
    with handled(signal.SIGINT), pytest.raises(KeyboardInterrupt):
        fastmsf.train(**run, overwrite=True)
    monkeypatch.setattr(fastmsf.TrainStep, "__call__", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fastmsf.train(**run, overwrite=True)
    assert contents(run["out"]) == before


@pytest.mark.parametrize("name", ["metrics.jsonl", "settings.toml", "best.safetensors"])
def test_a_file_that_is_not_a_runs_is_never_lost(run, name):
    run["out"].mkdir()
    (run["out"] / name).write_text("seed = 3\n")
    for resume in True, False:
        with pytest.raises(FileExistsError, match="not part of a run"):
            fastmsf.train(**run, resume=resume)
    fastmsf.train(**run | {"steps": 1}, overwrite=True)
    assert (run["out"] / f"earlier-1-{name}").read_text() == "seed = 3\n"


def test_a_second_run_is_kept_out(run):
    def intrude(status):
        for flags in {}, {"resume": True}, {"overwrite": True}:
            with pytest.raises(BlockingIOError, match="another run is writing"):
                fastmsf.train(**run, **flags)

    fastmsf.train(**(run := run | {"steps": 1}), on_progress=intrude)
    fastmsf.train(**run, overwrite=True)


def test_resuming_keeps_a_users_lines_in_the_log(run):
    fastmsf.train(**run, on_progress=pause)
    with (run["out"] / "metrics.jsonl").open("ab") as log:
        log.write(b"\r\n[1]\ncaf\xe9 note")
    fastmsf.train(**run, resume=True, on_progress=pause)
    assert b'\n[1]\ncaf\xe9 note\n{"step": 2' in contents(run["out"])["metrics.jsonl"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_first_and_then_takes_effect(run, number):
    def signal_at_two(status):
        if status.step == 2:
            os.kill(os.getpid(), number)

    with handled(number), pytest.raises(KeyboardInterrupt):
        fastmsf.train(**run, on_progress=signal_at_two)
    steps = []
    fastmsf.train(**run, resume=True, on_progress=lambda status: steps.append(status.step))
    assert steps == [4]


def test_under_nohup_a_closed_terminal_stops_nothing(run):
    with handled(signal.SIGHUP, signal.SIG_IGN):
        fastmsf.train(**run, on_progress=lambda status: os.kill(os.getpid(), signal.SIGHUP))
    assert saved_step(run) == 4


def test_a_terminal_that_cannot_be_written_to_costs_no_training(run):
    def show(status):
        if status.step == 2:
            raise OSError(5, "Input/output error")

    with pytest.raises(OSError, match="Input/output"):
        fastmsf.train(**run, on_progress=show)
    assert saved_step(run) == 2


def test_a_run_saves_by_the_clock(run):
    with pytest.raises(ZeroDivisionError):
        fastmsf.train(**run, save_every_minutes=1e-9, on_progress=lambda status: not 1 / (3 - status.step))
    assert saved_step(run) == 2


def test_moved_data_resumes(run, tmp_path):
    run["validation"] = run["data"]
    fastmsf.train(**run, validate_every=4, on_progress=pause)
    moved = shutil.move(run["data"], tmp_path / "moved")
    fastmsf.train(out=run["out"], data=moved, validation=moved, resume=True, on_progress=pause)
    fastmsf.train(out=run["out"], resume=True)
    assert len(logged(run, "loss")) == 4


@pytest.mark.parametrize("changed", ["label", "picture", "validation", "words"])
def test_replaced_data_is_refused(run, tmp_path, changed):
    data, words = run["data"], tmp_path / "words.txt"
    words.write_text("open\n")
    run |= {
        "data": [data, "synthetic"],
        "words": words,
        "validation": shutil.copytree(data, tmp_path / "held"),
    }
    fastmsf.train(**run, validate_every=4, on_progress=pause)
    if changed == "label":
        (data / "gt.txt").write_text((data / "gt.txt").read_text().replace("open", "nope"))
    elif changed == "words":
        words.write_text("nope\n")
    else:
        draw_word("nope").save((data if changed == "picture" else run["validation"]) / "images/5.png")
    named = {"validation": "validation data", "words": "word list"}.get(changed, "source 1")
    with pytest.raises(ValueError, match=f"{named} is not what the run"):
        fastmsf.train(out=run["out"], resume=True)
