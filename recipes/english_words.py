"""Write the English words that the second look favours, and their licence, from Debian's package of SCOWL.

python recipes/english_words.py
"""

import shutil
import tempfile
from pathlib import Path

from collect_assets import WORD_SHARES, scowl_words, unpack

from fastmsf.reading.english import SHORTEST_WORD, WORDS

with tempfile.TemporaryDirectory() as scratch:
    scowl = unpack("scowl", Path(scratch))
    listed = {word.lower() for name in WORD_SHARES for word in scowl_words(scowl, name) if word.isalpha()}
    WORDS.write_text("".join(f"{word}\n" for word in sorted(listed) if len(word) >= SHORTEST_WORD))
    shutil.copyfile(scowl / "usr/share/doc/scowl/copyright", WORDS.with_name("english-licence.txt"))
