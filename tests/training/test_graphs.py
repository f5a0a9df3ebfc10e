"""All of `Graphs` but the capture itself, which tests/test_on_a_gpu.py covers."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from itertools import cycle
from unittest.mock import Mock

import pytest
import torch

from fastmsf._plumbing import graphs
from fastmsf._plumbing.devices import to_device
from fastmsf._plumbing.graphs import Graphs

pytestmark = pytest.mark.filterwarnings("error")


def doubled(values):
    return values * 2, values.long()


def broken(self, run, device):
    raise RuntimeError("out of memory\nadvice")


@pytest.mark.parametrize(
    ("capture", "fault"),
    [
        (broken, "RuntimeError: out of memory$"),
        (lambda self, run, device: lambda: (run()[0] * 1.1, run()[1]), "another result"),
        (lambda self, run, device: lambda: (run()[0] * torch.nan, run()[1]), "another result"),
        (lambda self, run, device: lambda: (run()[0], run()[1] + 1), "another result"),
    ],
)
def test_a_bad_graph_warns_once_and_the_work_goes_on(replayed, monkeypatch, capture, fault):
    monkeypatch.setattr(Graphs, "capture", capture)
    double = Graphs(doubled)
    with pytest.warns(RuntimeWarning, match=fault) as caught:
        assert [double(torch.ones(count))[0].sum() for count in (1, 2, 2)] == [2, 4, 4]
    assert len(caught) == 1
    assert not double.replays_on(torch.device("cpu"))


def test_the_functions_own_error_is_raised(replayed):
    with pytest.raises(IndexError):
        Graphs(lambda values: (values[5],))(torch.ones(1))


def test_a_result_with_nan_proves_nothing_but_infinities_and_dropout_do(replayed):
    dropping = Graphs(lambda values: (values + torch.dropout(torch.ones(64), 0.5, True),))
    dropping(torch.tensor([torch.nan]))
    assert not replayed
    dropping(torch.ones(1))
    dropping(torch.tensor([[-torch.inf], [1]]))
    assert len(dropping.replays) == 2


def test_shapes_past_the_limit_run_eagerly(replayed):
    double, counts = Graphs(doubled), range(1, graphs.MAX_GRAPHS + 3)
    assert [double(torch.ones(count))[0].sum() for count in counts] == [2 * count for count in counts]
    assert len(replayed) == graphs.MAX_GRAPHS


def test_threads_capture_in_turn(replayed, monkeypatch):
    events = []

    def capture(self, run, device):
        events.append("begin")
        time.sleep(0.02)
        events.append("end")
        return run

    monkeypatch.setattr(Graphs, "capture", capture)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: Graphs(doubled)(torch.ones(2)), range(3)))
    assert events == ["begin", "end"] * 3


def test_a_capture_stream_does_no_eager_work_and_no_workspace_is_freed(monkeypatch):
    """The real `capture`, on a stand-in for torch.cuda whose pool hands out the same stream twice."""
    current, runs, pool = ["caller"], [], cycle(["first", "first", "second"])

    @contextmanager
    def on(stream):
        current.append(stream)
        yield
        current.pop()

    cuda = {
        "CUDAGraph": Mock,
        "Stream": lambda priority: next(pool),
        "current_stream": lambda: current[-1],
        "device": nullcontext,
        "stream": on,
        "graph": lambda graph, pool, stream, capture_error_mode: on(stream),
    }
    for name, value in cuda.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", pytest.fail, raising=False)
    monkeypatch.setattr(graphs, "can_capture", lambda device: True)
    monkeypatch.setattr(graphs.gc, "collect", lambda: 0)
    holders = [Graphs(lambda values: runs.append(current[-1]) or doubled(values)) for _ in range(2)]
    for holder in holders:
        holder(torch.ones(1)), holder(torch.ones(2))
    assert runs == ["caller", "first"] * 2 + ["caller", "second"] * 2


@pytest.mark.parametrize(("device", "waits"), [("cuda", False), ("mps", True)])
def test_only_copies_to_cuda_do_not_wait(device, waits):
    to_device(tensor := Mock(), torch.device(device))
    assert tensor.to.call_args.kwargs == {"non_blocking": not waits}
