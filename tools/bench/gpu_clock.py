"""Timing on a GPU: by its own clock, with nothing of the last run left in its cache."""

import ctypes
import statistics
import time
from collections.abc import Callable

import kiln

from .contenders import BenchmarkError
from .timing import MIN_RUNS, Action

SAMPLE_SECONDS = 0.05
MAX_RUNS = 30


class CudaClock:
    """Events on the default stream, where both kiln and PyTorch queue their work."""

    def __init__(self, ordinal: int) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        card, context = ctypes.c_int(), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", ctypes.byref(card), ordinal)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), card)
        self.call("cuCtxPushCurrent_v2", context)
        self.events = ctypes.c_void_p(), ctypes.c_void_p()
        for event in self.events:
            self.call("cuEventCreate", ctypes.byref(event), 0)

    def call(self, function: str, *arguments: object) -> None:
        """One of the driver's."""
        if status := getattr(self.driver, function)(*arguments):
            raise BenchmarkError(f"{function} failed with CUDA's error {status}")

    def time_ms(self, action: Action) -> float:
        """Of what `action` queues."""
        ms = ctypes.c_float()
        self.call("cuEventRecord", self.events[0], None)
        action()
        self.call("cuEventRecord", self.events[1], None)
        self.call("cuStreamSynchronize", None)
        self.call("cuEventElapsedTime", ctypes.byref(ms), *self.events)
        return ms.value


def wall_ms(action: Action) -> float:
    """For a peer that runs on the processor."""
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1e3


def cache_flusher(device: kiln.Device, size: int) -> Action:
    """Queues a read of `size` bytes.

    Writing them would leave the next run to pay for the write-back. The read also keeps the card busy while
    the host queues that run, so the time that Python takes is not counted.
    """
    junk = device.zeros("f32", [min(size, device.max_buffer_bytes) // 4])
    return device.compile(kiln.op("sum", input=junk)).bind(input=junk).start


def median_cold_ms(flush: Action, run_ms: Callable[[], float]) -> float:
    """The median of runs that each follow a flush."""
    times: list[float] = []
    deadline = time.perf_counter() + SAMPLE_SECONDS
    while len(times) < MIN_RUNS or (len(times) < MAX_RUNS and time.perf_counter() < deadline):
        flush()
        times.append(run_ms())
    return statistics.median(times)
