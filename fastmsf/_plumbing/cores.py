"""How many processors there are to work with."""

import os


def usable_cores() -> int:
    """Those that this process may run on, which a scheduler, a container or `taskset` can narrow."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
