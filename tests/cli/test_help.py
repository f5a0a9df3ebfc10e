import re

import pytest
from typer.testing import CliRunner

from fastmsf.cli import app


@pytest.mark.parametrize(
    "command",
    ["", "read", "train", "eval", "export", "synth", "doctor", "data", "data check", "data convert"],
)
def test_help_shows_no_python_types(command):
    result = CliRunner().invoke(app, [*command.split(), "--help"], catch_exceptions=False)
    assert "--help" in result.stdout
    assert not re.search(r"<(str|int|float|bool|path|list)|Path\b|None\b", result.stdout)
