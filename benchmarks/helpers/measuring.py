"""Times and memory, and how they are printed."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

FEWBAYES = [sys.executable, "-m", "fewbayes"]
# The peak of memory is counted in bytes on macOS, and in kibibytes on Linux.
UNITS_IN_A_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10

Result = TypeVar("Result")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def timed(work: Callable[[], Result], clock: Callable[[], float] = time.perf_counter) -> tuple[Result, float]:
    """What `work` returns, and the seconds that it took."""
    start = clock()
    return work(), clock() - start


def seconds(work: Callable[[], object]) -> float:
    return timed(work)[1]


def peak_megabytes() -> float:
    """The most memory that this process has held so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / UNITS_IN_A_MEGABYTE


def cost_of(command: list) -> Cost:
    """Run a command, and stop if it fails."""
    command, start = list(map(str, command)), time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(command)}")
    elapsed = time.perf_counter() - start
    return Cost(elapsed, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / UNITS_IN_A_MEGABYTE)


def show(what: str, measured: float, limit: float, unit: str) -> None:
    """Print a measurement, and its share of the limit that it must keep."""
    print(f"{what:58} {measured:8.2f} {unit:2}  {measured / limit:5.2f} of {limit:g} {unit}", flush=True)
