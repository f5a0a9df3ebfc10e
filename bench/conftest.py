import gc
import json
import os
from pathlib import Path

import pytest
import torch

# This also puts Triton in its interpreter where there is no GPU. There it counts launches and is never timed.
from tests.conftest import real_data, seeded  # noqa: F401

from .harness import DISAGREES, LONG, ON_GPU, REHEARSAL, machine, race
from .report import tables

_records = []
torch.backends.cudnn.benchmark = True


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="on a CPU, also run the cases that take long")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: on a CPU, it runs only with --long")


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not LONG:
        pytest.skip("it runs with --long")


@pytest.fixture
def keep_figures(benchmark, request):
    """Append a case's rows at once to a file in FASTMSF_RESULTS."""

    def keep(case, rows, images=None):
        topic = request.path.stem.removeprefix("test_")
        record = {"topic": topic, "case": case, "images": images, "contenders": rows, **machine()}
        if REHEARSAL:
            record["hardware"] = "a rehearsal, not a measurement"
        benchmark.extra_info.update(record)
        _records.append(record)
        folder = Path(os.environ.get("FASTMSF_RESULTS", "out/bench"))
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "results.jsonl").open("a", encoding="utf-8") as file:
            print(json.dumps(record), file=file)

    return keep


@pytest.fixture
def side_by_side(benchmark, keep_figures):
    """Race the contenders, and keep their figures."""

    def run(case, contenders, *, images=None, **options):
        rows = race(benchmark, contenders, **options)
        keep_figures(case, rows, images)
        assert not any(DISAGREES in row.get("failure", "") for row in rows.values()), rows

    yield run
    torch.compiler.reset()
    gc.collect()
    if ON_GPU:
        torch.cuda.empty_cache()


@pytest.fixture
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def pytest_terminal_summary(terminalreporter):
    for table in tables(_records).values():
        terminalreporter.write_line("\n" + table)
