import os

import pytest

from fastmsf._plumbing.files import replacing


def test_a_private_file_stays_private(tmp_path):
    (tmp_path / "file").touch(0o600)
    with replacing(tmp_path / "file") as temporary:
        temporary.write_text("new")
    assert ((tmp_path / "file").read_text(), (tmp_path / "file").stat().st_mode & 0o777) == ("new", 0o600)


def test_only_an_ordinary_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not an ordinary file"), replacing(tmp_path / "pipe"):
        pass
