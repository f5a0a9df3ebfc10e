"""Opening very large sets: the CPU time, and the memory that is held afterwards."""

import multiprocessing
import shutil
import time
from pathlib import Path

import lmdb
import pytest

from fastmsf.data import WordDataset

from .harness import sized

LARGE = sized(15_000_000, 15_000_000, 1000)


def large_lmdb(folder):
    """Labels only, to keep it small. Opening reads no image."""
    database = lmdb.open(str(folder), map_size=1 << 32, lock=False, sync=False)
    with database, database.begin(write=True) as writing:
        writing.cursor().putmulti(
            ((b"label-%09d" % (at + 1), b"word%d" % at) for at in range(LARGE)), append=True
        )
        writing.put(b"num-samples", b"%d" % LARGE)


def large_list(folder):
    with (folder / "gt.txt").open("w") as stream:
        stream.writelines(f"images/{at}.jpg\tword{at}\n" for at in range(LARGE))


def private_megabytes():
    """This process's share of the memory that no file backs."""
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    fields = {line.split()[0]: int(line.split()[1]) for line in lines[1:]}
    return fields["Pss_Anon:"] / 1024


def read_labels(dataset, growth):
    before = private_megabytes()
    assert all(dataset.label(at) == f"word{at}" for at in range(0, LARGE, 64))
    growth.value = private_megabytes() - before


@pytest.mark.long
@pytest.mark.skipif(not Path("/proc/self/smaps_rollup").exists(), reason="reads Linux's memory accounts")
@pytest.mark.parametrize(("kind", "write"), [("LMDB", large_lmdb), ("Tab-separated list", large_list)])
def test_opening_fifteen_million_samples(benchmark, keep_figures, tmp_path, kind, write):
    write(tmp_path)
    before, start = private_megabytes(), time.process_time()
    dataset = benchmark.pedantic(WordDataset, (tmp_path,), rounds=1)
    seconds, held = time.process_time() - start, private_megabytes() - before
    assert len(dataset) == LARGE
    context = multiprocessing.get_context("fork")
    growth = context.RawValue("d")
    worker = context.Process(target=read_labels, args=(dataset, growth))
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    row = {"wall_ms": 1e3 * seconds, "held_mb": round(held, 1), "worker_mb": round(growth.value, 1)}
    keep_figures(f"{kind}, {LARGE:,} samples", {"WordDataset": row})
    shutil.rmtree(tmp_path)
