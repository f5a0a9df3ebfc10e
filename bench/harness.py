"""Timing contenders side by side. The first is ours; a ratio over 1 means that it is faster."""

import os
import platform
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
REHEARSAL = bool(os.environ.get("FASTMSF_REHEARSE"))
"""Run every line on the smallest inputs, without a compiler. The figures mean nothing."""
LONG = ON_GPU or REHEARSAL or "--long" in sys.argv
"""Whether to run the cases marked `long`, and the slowest compilations."""
WITH_COMPILE = not os.environ.get("FASTMSF_NO_COMPILE")

DISAGREES = "disagrees with ours"

_SECONDS_A_CASE = 1.0
_ROUNDS = range(5, 201)
_CALLS_A_GRAPH = 10


def sized(gpu, cpu, rehearsal):
    return rehearsal if REHEARSAL else gpu if ON_GPU else cpu


def compiled(function, **options):
    if REHEARSAL:
        return torch.compile(function, backend="eager", dynamic=False)
    return torch.compile(function, dynamic=False, **options)


@dataclass
class Contender:
    run: Callable[[], object]
    capturable: bool = False  # whether to time it on the device too, by graph replay
    launches: int | None = None
    accuracy: float | None = None
    baseline: bool = False  # whether it does the same job without fastmsf's fast paths


def synchronised(function):
    function()
    if ON_GPU:
        torch.cuda.synchronize()


def race(benchmark, contenders, check=None, memory=True, clock=time.perf_counter, pause=0.0):
    """A row of figures for each contender. `check(ours, theirs)` sees their results before any timing.

    `pause` lets a contender's idle threads stop spinning before the next one's timing starts.
    """
    rows, ready, results = {name: {} for name in contenders}, {}, []
    for name, contender in contenders.items():
        pools = _graph_pool_bytes()
        try:
            results.append(contender.run())
        except (torch.OutOfMemoryError, MemoryError):  # any other crash fails the case
            if not ready:
                raise
            rows[name]["failure"] = "does not fit in memory"
            continue
        if check is not None and ready:
            try:
                check(results[0], results.pop())
            except AssertionError as error:  # it is not timed, and the other figures are kept
                rows[name]["failure"] = f"{DISAGREES}: {str(error)[:200]}"
                continue
        for _ in range(sized(3, 1, 0)):
            synchronised(contender.run)
        ready[name] = contender
        rows[name] |= {"launches": contender.launches, "accuracy": contender.accuracy}
        rows[name] |= {"baseline": contender.baseline}
        if memory:
            rows[name]["peak_mb"] = (_peak_bytes(contender.run) + _graph_pool_bytes() - pools) / 1e6

    times = {name: [] for name in ready}

    def time_once(name):
        start = clock()
        synchronised(ready[name].run)
        times[name].append(clock() - start)

    def others_take_turns():
        for name in others:
            time.sleep(pause)
            time_once(name)
        time.sleep(pause)

    ours, *others = ready
    others_take_turns()
    time_once(ours)
    rounds = int(_SECONDS_A_CASE / sum(first + pause for (first,) in times.values()))
    rounds = 1 if REHEARSAL else min(max(rounds, _ROUNDS[0]), _ROUNDS[-1])
    # Baselines run between our rounds, so that any drift in the machine meets all alike.
    benchmark.pedantic(time_once, (ours,), setup=others_take_turns, rounds=rounds)
    for name, contender in ready.items():
        low, median, high = (1e3 * value for value in statistics.quantiles(times[name], n=4))
        rows[name] |= {"wall_ms": median, "wall_quartiles_ms": [low, high]}
        if ON_GPU and contender.capturable:
            rows[name]["device_ms"] = _replay_ms(contender.run)
    return rows


def _replay_ms(function):
    """Device time alone. Inputs that fit in L2 stay there, as they do between a model's layers."""
    graph, stream, times = torch.cuda.CUDAGraph(), torch.cuda.Stream(), []
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):  # where batch norm takes its kernels at any size, and compiles them
        function()
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(_CALLS_A_GRAPH):
            function()
    for _ in range(15):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / _CALLS_A_GRAPH)
    return statistics.median(times)


def _peak_bytes(function):
    """The most that one call holds beyond what was held before it."""
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        synchronised(function)
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        function()
    held = peak = 0
    for event in sorted(profile.kineto_results.events(), key=lambda event: event.start_ns()):
        if event.name() == "[memory]":
            held += event.nbytes()
            peak = max(peak, held)
    return peak


def _graph_pool_bytes():
    """Memory that captured graphs keep, which the allocator's peak does not show."""
    segments = torch.cuda.memory_snapshot() if ON_GPU else []
    return sum(each["total_size"] for each in segments if tuple(each["segment_pool_id"]) != (0, 0))


def machine():
    """What every saved figure is labelled with."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.processor())
    hardware = f"{cpu} ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"
    versions = {"python": platform.python_version()}
    for package in ("torch", "triton", "onnxruntime", "rapidocr", "openocr-python"):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return {"hardware": torch.cuda.get_device_name() if ON_GPU else hardware, "versions": versions}
