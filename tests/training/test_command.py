"""What only the process of `fastmsf train` can show."""

import os
import platform
import signal
import subprocess
import sys

import pytest

from fastmsf.training import Settings
from fastmsf.training.state import read_state

PAGE_FAULTS = """
import resource, sys
from fastmsf._plumbing.memory import keep_freed_memory
if sys.argv[1:]:
    keep_freed_memory()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    [bytearray(1 << 20) for _ in range(32)]
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_used_again():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    usual, kept = (
        int(subprocess.check_output([sys.executable, "-c", PAGE_FAULTS, *flag], env=environment))
        for flag in ([], ["keep"])
    )
    assert kept < usual / 10


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's terminals")
def test_closing_the_terminal_saves_the_run(run, tmp_path):
    (tmp_path / "run.toml").write_text(Settings(**run | {"steps": 100_000}, workers=1).to_toml())
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "fastmsf", "train", "--recipe", tmp_path / "run.toml"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        command,
        stdout=theirs,
        stderr=theirs,
        env=environment,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        try:
            os.close(theirs)
            shown = b""
            while b"images/s" not in shown:
                shown += os.read(ours, 4096)
            os.close(ours)
            os.killpg(process.pid, signal.SIGHUP)
            assert process.wait(60) != 0
        finally:
            process.kill()
    assert read_state(run["out"] / "state.safetensors").position.step >= 1
    assert (run["out"] / "last.safetensors").exists()
