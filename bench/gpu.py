"""`make gpu`: the GPU tests and then the benchmarks, in stages that can also run alone.

    python -m bench.gpu [--out FOLDER] [--rehearse] [STAGE ...]

It needs no install. Each stage writes its log and figures as it goes, and a failure stops no other stage.
"""

import argparse
import os
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from .report import ROOT, read, tables

SECONDS_A_STAGE = 460
NEEDED = (
    *("torch", "triton", "automata", "filelock", "fontTools", "lmdb", "msgspec", "PIL", "rapidfuzz"),
    *("safetensors", "simplejpeg", "tomli_w", "pytest_benchmark", "xdist"),
)
# Most important first. Compiling for other cards needs no GPU, and is left to CI.
STAGES = {
    "tests": ["tests/ops", "-k", "not compiles_for"],
    "real-crop-tests": ["tests/models/test_real_crops.py"],
    "model-tests": ["tests/models/test_backends.py", "tests/training/test_step.py", "tests/test_on_a_gpu.py"],
    "training": ["bench/test_training.py", "-k", "step and not compiled"],
    "ops": ["bench/test_ops.py"],
    "relation": ["bench/test_relation.py"],
    "reading": ["bench/test_reading.py"],
    # Compiling a whole model takes minutes, so each has a stage to itself.
    "compiled-msfarn": ["bench/test_training.py", "-k", "step and compiled and msfarn"],
    "compiled-msrn": ["bench/test_training.py", "-k", "step and compiled and msrn"],
    "sweeps": ["bench/test_crossover.py", "bench/test_scaling.py"],
    "forward": ["bench/test_training.py", "-k", "forward or share"],
}


def run_stage(name, log, rehearse):
    command = [sys.executable, "-u", "-m", "pytest", "--tb=short", "--show-capture=no", *STAGES[name]]
    if name.endswith("tests"):
        # In a rehearsal these are only collected, as `make test` runs them.
        command += ["--collect-only", "-qq"] if rehearse else ["-n", str(min(os.cpu_count(), 8))]
    environment = os.environ | {"FASTMSF_RESULTS": str(log.parent), "FASTMSF_REHEARSE": "1" * rehearse}
    if (crops := ROOT.parent / "shared/data").is_dir():
        environment.setdefault("FASTMSF_DATA", str(crops))
    if name == "real-crop-tests" and "FASTMSF_DATA" not in environment and not rehearse:
        return "skipped, as FASTMSF_DATA is not set"
    with log.open("a") as stream:
        print(f"\n######## {name}", file=stream, flush=True)
        try:
            done = subprocess.run(
                command, cwd=ROOT, env=environment, stdout=stream, stderr=stream, timeout=SECONDS_A_STAGE
            )
        except subprocess.TimeoutExpired:
            return f"stopped after {SECONDS_A_STAGE} s"
    return "failed" if done.returncode else "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help=", ".join(STAGES))
    parser.add_argument("--out", type=Path, default=Path("out/gpu"))
    parser.add_argument("--rehearse", action="store_true", help="run on a CPU, on the smallest inputs")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"no stage is called {unknown.pop()}; there are {', '.join(STAGES)}")
    if missing := [name for name in NEEDED if find_spec(name) is None]:
        parser.error(f"this Python lacks {', '.join(missing)}")
    if not (options.rehearse or import_module("torch").cuda.is_available()):
        parser.error("found no GPU; `make rehearse` runs the same stages on a CPU")
    out, outcomes = options.out.resolve(), []
    out.mkdir(parents=True, exist_ok=True)
    for name in options.stages or STAGES:
        outcomes.append(run_stage(name, out / "log.txt", options.rehearse))
        print(f"{name}: {outcomes[-1]}", flush=True)
        if outcomes[-1].startswith(("failed", "stopped")):
            print((out / "log.txt").read_text()[-3000:], flush=True)
        summary = "".join(tables(read(*out.glob("results.jsonl"))).values())
        (out / "summary.md").write_text(summary, encoding="utf-8")
    print(f"The figures are in {out / 'summary.md'}")
    sys.exit(any(outcome.startswith(("failed", "stopped")) for outcome in outcomes))


if __name__ == "__main__":
    main()
