import pytest

from ..samples import SMALL, write_words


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
