import pytest

import fastmsf
from fastmsf.evaluation import evaluate
from fastmsf.training.state import read_state
from fastmsf.training.validation import Validator

from ..samples import assert_same_weights, write_words
from .runs import logged


def test_validation_data_without_an_image_is_refused_at_once(run, tmp_path):
    (tmp_path / "gt.txt").write_text("absent.png\tword\n")
    with pytest.raises(ValueError, match=r"(?s)no sample to validate.*absent\.png"):
        fastmsf.train(**run, validation=tmp_path / "gt.txt")


def test_a_fine_tune_is_compared_with_its_start_which_can_stay_the_best(run):
    run |= {"model": {}, "init": "bundled", "validation": run["data"], "steps": 10, "batch_size": 2}
    lines = []
    fastmsf.train(**run, learning_rate=0.1, say=lines.append)
    steps, scores = zip(*logged(run, "validation_accuracy"), strict=True)
    assert steps == (0, 2, 4, 6, 8, 10)
    assert scores[0] == evaluate(fastmsf.load(), run["data"]).total.accuracy > max(scores[1:])
    assert f"{scores[0]:.2f}% at the start, {scores[0]:.2f}% at best (step 0)" in lines[-2]
    assert "did not improve" in lines[-1]
    assert_same_weights(fastmsf.load(run["out"] / "best.safetensors"), fastmsf.load())


def test_a_paused_run_passes_no_verdict_on_weights_that_it_has_not_scored(run):
    run |= {"model": {}, "init": "bundled", "validation": run["data"], "steps": 100, "batch_size": 2}
    lines = []
    fastmsf.train(**run, pause_after_minutes=1e-9, say=lines.append)
    assert lines[-1].startswith("Paused")


@pytest.mark.parametrize(("protocol", "accuracy"), [("model", 0), (36, 100)])
def test_the_protocol_decides_what_is_right(run, tmp_path, protocol, accuracy):
    held = write_words(tmp_path / "held", ["2049"])
    (held / "gt.txt").write_text("images/0.png\t20.49\n")
    fastmsf.train(**run | {"model": {}, "steps": 1}, init="bundled", validation=held, protocol=protocol)
    assert logged(run, "validation_accuracy")[0] == (0, accuracy)


def test_root_is_for_the_training_data_alone(run, tmp_path):
    held = write_words(tmp_path / "held", ["2049"])  # its picture has the name of the training set's HOTEL
    run |= {"model": {}, "steps": 1, "init": "bundled", "root": run["data"], "overwrite": True}
    fastmsf.train(**run, validation=held)
    assert logged(run, "validation_accuracy")[0] == (0, 100)
    (tmp_path / "apart").mkdir()
    apart = (held / "gt.txt").rename(tmp_path / "apart/gt.txt")
    with pytest.raises(ValueError, match="validation_root"):
        fastmsf.train(**run, validation=apart)
    fastmsf.train(**run, validation=apart, validation_root=held)
    assert logged(run, "validation_accuracy")[0] == (0, 100)


@pytest.mark.parametrize("step", [3, 4])
def test_a_validation_that_was_cut_short_is_made_on_resuming(run, monkeypatch, step):
    def fail(*_):
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Validator, "score", fail)
        fastmsf.train(**run, validation=run["data"], validate_every=step)
    assert read_state(run["out"] / "state.safetensors").position.step == step
    fastmsf.train(out=run["out"], resume=True)
    assert logged(run, "validation_samples") == sorted({(step, 8), (4, 8)})
    assert (run["out"] / "best.safetensors").exists()
