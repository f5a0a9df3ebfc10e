import subprocess
import sys

import pytest

SCRIPT = """
import io, resource, struct, zlib
import pytest, torch, fastmsf
from PIL import Image

# Importing torch is not what is capped.
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)
seconds = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
resource.setrlimit(resource.RLIMIT_CPU, (seconds + 30,) * 2)

stored = io.BytesIO()
Image.new("L", (1, 1)).save(stored, "PNG")
header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + stored.getvalue()[24:29]
huge = stored.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + stored.getvalue()[33:]
model = fastmsf.load()
for message, call in [
    ("limit is 300,000,000", lambda: model.read(huge)),
    ("from 8 to 4096", lambda: fastmsf.MSFARN(image_size=(32, 10**8))),
    ("from 8 to 512", lambda: fastmsf.MSRN(image_size=(10**8, 32))),
    ("from 1 to 1000", lambda: fastmsf.MSRN(max_length=10**10)),
    ("limit of 100,000", lambda: fastmsf.MSFARN("".join(map(chr, range(0x10000, 0x100000))))),
    (f"max_length is {model.max_length}", lambda: model.encode(["a" * 10**7])),
]:
    with pytest.raises(ValueError, match=message):
        call()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")
def test_input_past_a_limit_is_refused_in_little_memory_and_time():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
