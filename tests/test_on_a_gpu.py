"""What only a card can show: real capture, host syncs, streams and a second device."""

import copy

import pytest
import torch

import fastmsf
from fastmsf._plumbing.graphs import Graphs
from fastmsf.diagnostics.doctor import check_kernels
from fastmsf.diagnostics.op_cases import SHAPES, Inputs
from fastmsf.models import ARCHITECTURES

from .samples import WORDS, draw_word, random_images, write_words

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_doctor_passes():
    assert [check for check in check_kernels(torch.device("cuda", 0)) if not check.passed] == []


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_captured_step_makes_no_host_sync_and_matches_an_eager_pass(architecture):
    model = ARCHITECTURES[architecture]().cuda()
    twin, images, targets = copy.deepcopy(model), random_images(model, 8), model.encode(WORDS)
    step = fastmsf.TrainStep(model, torch.optim.AdamW(model.parameters(), 1e-4))
    with torch.autocast("cuda", torch.bfloat16):
        torch.testing.assert_close(step(images, targets).loss, twin(images, targets).loss, rtol=1e-2, atol=0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [step(images, targets).loss for _ in range(10)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses[-1] < losses[0]


def test_a_real_failed_capture_leaves_the_card_usable():
    values, stream = torch.ones(4, device="cuda"), torch.cuda.current_stream()
    with pytest.warns(RuntimeWarning, match="without CUDA graphs"):
        (result,) = Graphs(lambda x: (x * x.sum().item(),))(values)
    assert result.tolist() == [4] * 4
    assert torch.cuda.current_stream() == stream
    assert torch.randn(4, device="cuda").isfinite().all()


def test_a_graph_of_the_users_survives_our_captures():
    left, stream, theirs = torch.randn(8, 16384, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        wanted = left @ left.T
    with torch.cuda.graph(theirs, stream=stream):
        actual = left @ left.T
    Graphs(lambda x: (x @ x.T,))(left)
    torch.cuda.empty_cache()
    theirs.replay()
    torch.testing.assert_close(actual, wanted)


@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_replayed_reading_matches_the_cpu(autocast):
    pictures = [draw_word(word) for word in WORDS]
    wanted = [reading.text for reading in fastmsf.load().read(pictures)]
    reader = fastmsf.Reader(fastmsf.load(device="cuda"), autocast=autocast)
    for count in (8, 1, 3, 8):
        assert [reading.text for reading in reader.read(pictures[:count])] == wanted[:count]


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.filterwarnings("error:fastmsf")
def test_the_trainer_runs_and_resumes(tmp_path, optimizer):
    run = {
        "optimizer": optimizer,
        "data": [write_words(tmp_path / "words"), "synthetic"],
        "steps": 40,
        "batch_size": 16,
        "workers": 2,
    }
    run |= {"model": {"size": "tiny"}, "validation": tmp_path / "words", "out": tmp_path / "run"}
    statuses = []
    fastmsf.train(**run, on_progress=lambda status: statuses.append(status) or True)
    fastmsf.train(**run, resume=True, on_progress=statuses.append)
    assert [status.step for status in statuses] == [20, 40]
    assert statuses[1].loss < statuses[0].loss


@pytest.mark.parametrize("op", SHAPES)
def test_a_side_stream_on_the_last_card(op):
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    run = fastmsf.use_backend("triton")(Inputs(4, device, torch.float32).call(op, SHAPES[op].model[0]).run)
    wanted, stream = run(), torch.cuda.Stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream), torch.cuda.device(0):
        actual = run()
    stream.synchronize()
    assert torch.equal(actual, wanted)
