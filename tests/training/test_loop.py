import json
import os
import signal
import subprocess
import sys
from collections import Counter
from itertools import islice
from pathlib import Path

import pytest
import torch

import fastmsf
from fastmsf.training import Settings, TrainingStopped
from fastmsf.training.schedule import rate_share
from fastmsf.training.state import read_state, write_state
from fastmsf.training.workers import default_workers, stream

from ..samples import SMALL, WORDS, assert_same_weights, small_model, write_words
from .runs import logged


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
        log.write('\n{"step": 3, "loss": 1}\n{"step": 4, "lo')  # as a kill leaves it
    assert_same_weights(fastmsf.train(out=run["out"], resume=True, workers=1), whole)
    assert_same_weights(fastmsf.load(run["out"] / "last.safetensors"), whole)
    assert logged(run, "loss") == losses


@pytest.mark.parametrize("repeats", [1, 2, 3])
def test_each_batch_returns_as_often_as_asked_and_a_resumed_run_sees_the_same(repeats):
    def numbers(start, count):
        return list(islice(stream(range(10_000), start, 0, False, repeats), count))

    whole = numbers(0, 2000)
    uses = Counter(whole)
    assert {uses[number] for number in range(400)} == {repeats}
    newest_at_each_use = [max(whole[: step + 1]) for step, number in enumerate(whole) if number == 300]
    assert newest_at_each_use == [300, 400, 500][:repeats]
    for start in (1, 150, 1000, 1001):
        assert numbers(start, 99) == whole[start : start + 99]


def test_an_epoch_with_repeats_takes_more_steps(run):
    fastmsf.train(**run | {"steps": None, "epochs": 1}, repeats=2)
    assert len(logged(run, "loss")) == 4


@pytest.mark.parametrize("native", [False, True])
def test_a_cpu_trains_in_bf16_only_if_it_has_the_instructions(run, monkeypatch, native):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    fastmsf.train(**run | {"steps": 1})
    in_fp32, lines = logged(run, "loss"), []
    fastmsf.train(**run | {"steps": 1}, precision="bf16", overwrite=True, say=lines.append)
    assert (logged(run, "loss") != in_fp32) == native
    assert any("Training in fp32" in line for line in lines) != native


def test_a_run_validates_and_logs(run):
    lines = []
    fastmsf.train(**run, validation=run["data"], validate_every=3, tensorboard=True, say=lines.append)
    assert logged(run, "validation_samples") == [(3, 8), (4, 8)]
    assert fastmsf.load(run["out"] / "best.safetensors").charset == "".join(sorted(set("".join(WORDS))))
    assert (run["out"] / "samples.png").exists()
    assert b"rectification" in next((run["out"] / "tensorboard").iterdir()).read_bytes()
    assert any("Protocol model" in line for line in lines)


def test_epochs_and_minutes_bound_a_run(run):
    fastmsf.train(**run | {"steps": None, "epochs": 1.5})
    assert len(logged(run, "loss")) == 3
    fastmsf.train(**run | {"steps": None, "minutes": 1e-9}, overwrite=True)
    assert len(logged(run, "loss")) == 2  # the first step is off the clock


def test_before_the_clock_starts_all_the_minutes_are_left(run):
    statuses = []
    fastmsf.train(
        **run | {"steps": None, "minutes": 3}, on_progress=lambda status: statuses.append(status) or True
    )
    assert [(status.step, status.seconds_left) for status in statuses] == [(1, 180)]


def test_the_rate_warms_up_holds_and_falls_over_the_decay(run):
    assert [rate_share(progress, 0.8) for progress in (0, 0.1, 0.6, 1)] == [0, 1, 0.5, 0]
    fastmsf.train(**run, learning_rate=0.5, decay=0.25)
    assert logged(run, "learning_rate") == [(1, 0.5), (2, 0.5), (3, 0.5), (4, 0.25)]


def test_a_resumed_run_keeps_the_batch_size_that_it_began_with(run):
    run |= {"batch_size": None, "steps": None, "epochs": 16}
    fastmsf.train(**run, on_progress=lambda status: True)
    model, _, position = read_state(state := run["out"] / "state.safetensors")
    position.images_a_step = 16  # as if another device had chosen it
    write_state(state, model, torch.optim.AdamW(model.parameters()), position)
    fastmsf.train(**run, resume=True)
    assert read_state(state).position.step == 8


def test_fine_tuning_grows_the_charset_and_freezes_parts(run, tmp_path):
    source, lines = small_model("msfarn", "abc"), []
    source.save(tmp_path / "source.safetensors")
    run |= {"data": write_words(tmp_path / "new", ["Bé", "cab"]), "init": tmp_path / "source.safetensors"}
    tuned = fastmsf.train(**run, freeze=["backbone"], say=lines.append)
    assert tuned.charset == "abcé"
    assert "kept 3 of its 3 symbols" in lines[1]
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


def test_two_ranks_see_different_data_and_end_equal(run, tmp_path):
    (tmp_path / "run.toml").write_text(Settings(**run, validation=run["data"]).to_toml())
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--standalone"]
    command += ["--local-addr", "127.0.0.1", "-m", "tests.training.two_ranks", str(tmp_path)]
    subprocess.run(command, check=True, timeout=300)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert sorted(first[0] + second[0]) == sorted(WORDS)
    assert_same_weights(*(fastmsf.load(tmp_path / f"{rank}.safetensors") for rank in range(2)))
    assert logged(run, "skipped_steps") == [(1, 0), (2, 1), (3, 1), (4, 1)]
    assert logged(run, "validation_samples") == [(step, 8) for step in (1, 2, 3, 4)]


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


def test_cudnn_is_tuned_for_the_step_alone(run, monkeypatch):
    seen, step = [], fastmsf.TrainStep.__call__
    monkeypatch.setattr(
        fastmsf.TrainStep,
        "__call__",
        lambda *args: seen.append(torch.backends.cudnn.benchmark) or step(*args),
    )
    fastmsf.train(**run | {"steps": 1})
    assert (seen, torch.backends.cudnn.benchmark) == ([True], False)


@pytest.mark.parametrize("capture", [True, False])
@pytest.mark.parametrize(("optimizer", "graphs"), [("adamw", 1), ("muon", 3)])
def test_capture_can_be_switched_off(run, replayed, capture, optimizer, graphs):
    """Muon has a graph for the rectifier's matrices, and one for the others."""
    fastmsf.train(**run | {"steps": 1}, optimizer=optimizer, capture=capture)
    assert len(replayed) == graphs * capture


@pytest.mark.parametrize(("allowed", "workers"), [(1, 0), (4, 3), (64, 15)])
def test_workers_are_counted_from_the_cores_allowed(monkeypatch, allowed, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    assert default_workers(torch.device("cuda")) == workers


def test_a_script_needs_no_main_guard_where_workers_are_spawned(run, tmp_path):
    (tmp_path / "run.toml").write_text(Settings(**run | {"steps": 1}, workers=1).to_toml())
    (tmp_path / "script.py").write_text(
        "import fastmsf.training.workers; fastmsf.training.workers._START_METHOD = 'spawn'\n"
        f"print('started'); fastmsf.train({str(tmp_path / 'run.toml')!r})"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(fastmsf.__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "started\n"), done.stderr


@pytest.mark.skipif(not hasattr(os, "killpg"), reason="it signals a process group")
def test_a_signal_to_every_process_saves_a_run_that_has_workers(run, tmp_path):
    """A fork server would die of it, and its workers within five seconds."""
    (tmp_path / "run.toml").write_text(Settings(**run, workers=1).to_toml())
    script = (
        "import os, signal, sys, time, fastmsf\n"
        "fastmsf.train(sys.argv[1], on_progress=lambda status: "
        "status.step == 1 and (os.killpg(0, signal.SIGTERM) or time.sleep(7)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "run.toml"],
        cwd=Path(fastmsf.__file__).parents[1],
        start_new_session=True,
        capture_output=True,
        text=True,
    )
    assert done.returncode == -signal.SIGTERM, done.stderr
    assert read_state(run["out"] / "state.safetensors").position.step == 2


def test_each_set_is_printed_with_its_count_and_without_escape_codes(run, tmp_path):
    tree, lines = tmp_path / "tree", []
    write_words(tree / "red\x1b[31m", ["a", "b"])
    write_words(tree / "plain", ["c"])
    (tree / "other\x1b[2J").mkdir()
    (tree / "other\x1b[2J/list.csv").write_text("1.png,d\n")
    fastmsf.train(**run | {"data": tree, "steps": 1}, validation=run["data"], say=lines.append)
    said = "\n".join(lines)
    for part in (
        "Training set plain: 1 ",
        "set red\\x1b[31m: 2 ",
        "Validation set words: 8 ",
        "passed over",
        "list.csv",
    ):
        assert part in said
    assert "\x1b" not in said


def test_symbols_that_spell_a_charsets_name_are_symbols(run, tmp_path):
    assert (
        fastmsf.train(**run | {"data": write_words(tmp_path / "digits", ["36", "63"]), "steps": 1}).charset
        == "36"
    )


def test_synthetic_words_fine_tune_a_model_that_knows_more_symbols_than_the_font(run, tmp_path):
    small_model("msfarn", "latin").save(tmp_path / "latin.safetensors")
    lines = []
    run |= {"data": "synthetic", "steps": 1, "init": tmp_path / "latin.safetensors"}
    assert fastmsf.train(**run, say=lines.append).charset == fastmsf.charset.LATIN
    assert any(line.startswith("The fonts draw") for line in lines)
