import os
from pathlib import Path

import pytest
import torch

# Triton reads this when it is first imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

pytest.register_assert_rewrite("tests.ops.compare", "tests.ops.contract")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def true_float32(monkeypatch):
    """cuDNN rounds to TF32 by default, which would blunt every comparison with a reference."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real crops (`train/`, `test/`, `formats/`) that FASTMSF_DATA names."""
    if not (folder := os.environ.get("FASTMSF_DATA")):
        pytest.skip("set FASTMSF_DATA to test on real crops")
    return Path(folder).resolve()


@pytest.fixture
def compiled_kernels():
    """For a test that is too slow for Triton's interpreter, or that the interpreter would not prove."""
    if pytest.importorskip("triton").knobs.runtime.interpret:
        pytest.skip("needs a GPU, or the emulator of `make emulate`")


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def replayed(monkeypatch):
    """Take the graph path on a CPU, with all but the capture itself. Lists the captures.

    As on a card, every replay of a graph writes to the same tensors.
    """
    from fastmsf._plumbing import graphs

    captures = []

    def capture(self, run, device):
        captures.append(result := run())

        def replay():
            for held, new in zip(result, run(), strict=True):
                if isinstance(held, torch.Tensor):
                    held.copy_(new)
            return result

        return replay

    monkeypatch.setattr(graphs, "can_capture", lambda device: True)
    monkeypatch.setattr(graphs.Graphs, "capture", capture)
    return captures
