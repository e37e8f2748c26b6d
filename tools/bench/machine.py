"""The processor's limits, measured with yardsticks.cpp."""

import ctypes
import os
import platform
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .timing import median_ms

CORES = len(os.sched_getaffinity(0))
FLOPS_PER_CORE = 1 << 31
STREAMED_BYTES = 1 << 29  # Far more than any cache holds.
CACHED_BYTES = 1 << 26  # Twice a 32 MiB L3. Much of a smaller working set stays in cache between warm runs.
TRIES = 3


@dataclass(frozen=True)
class Roofline:
    """What all the cores can do together."""

    machine: str
    gflops: float
    gigabytes_per_second: float

    def best_of(self, other: "Roofline") -> "Roofline":
        """Of two measurements."""
        bandwidth = max(self.gigabytes_per_second, other.gigabytes_per_second)
        return Roofline(self.machine, max(self.gflops, other.gflops), bandwidth)

    def share(self, flops: int, moved_bytes: int, ms: float) -> float | None:
        """The least time for that work, over `ms`. None where the measured limits do not bound it."""
        arithmetic_ms = flops / self.gflops / 1e6
        memory_ms = moved_bytes / self.gigabytes_per_second / 1e6
        if memory_ms > arithmetic_ms and moved_bytes < CACHED_BYTES:
            return None
        least_ms = max(arithmetic_ms, memory_ms)
        # A run that beats the limits had a larger cache, or a quieter host than their measurement had.
        return least_ms / ms if least_ms <= ms else None


def processor_name() -> str:
    """The model, where Linux tells it."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return model[1] if model else platform.machine()


def best_rate(total: int, on_core: Callable[[int], object]) -> float:
    """Billions a second, where running `on_core` on every core at once does `total`."""
    with ThreadPoolExecutor(CORES) as pool:
        return (
            total / 1e6 / min(median_ms(lambda: list(pool.map(on_core, range(CORES)))) for _ in range(TRIES))
        )


def streaming_rate(loop: Callable[..., object]) -> float:
    """The gigabytes a second that one of the yardsticks goes through."""
    data = np.ones((CORES, STREAMED_BYTES // 4 // CORES), np.float32)
    return best_rate(data.nbytes, lambda core: loop(data[core].ctypes, ctypes.c_size_t(data.shape[1])))


def read_bandwidth(yardsticks: ctypes.CDLL) -> float:
    return streaming_rate(yardsticks.kiln_read)


def measure_roofline(yardsticks: ctypes.CDLL, avx2: bool) -> Roofline:
    """The bandwidth is the better of reading memory and updating it in place."""
    flops = ctypes.c_size_t(FLOPS_PER_CORE)
    multiply_add = yardsticks.kiln_multiply_add_256 if avx2 else yardsticks.kiln_multiply_add
    peak = best_rate(CORES * FLOPS_PER_CORE, lambda _: multiply_add(flops, ctypes.c_float(0.5)))
    machine = f"{CORES} cores of {processor_name()}{', held to AVX2' * avx2}"
    return Roofline(
        machine, peak, max(read_bandwidth(yardsticks), 2 * streaming_rate(yardsticks.kiln_update))
    )
