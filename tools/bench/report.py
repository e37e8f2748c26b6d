"""The results, as Markdown."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import torch

from .contenders import KILN, LOOPS, PEERS, SERIAL
from .machine import CORES, Roofline, processor_name
from .workloads import Workload


@dataclass(frozen=True)
class Result:
    """One workload's times."""

    workload: Workload
    moved_bytes: int  # Each input and output, once.
    ms: dict[str, float]  # By contender.

    @property
    def speedup(self) -> float:
        """Of kiln over the best peer."""
        return min(self.ms[peer] for peer in PEERS) / self.ms[KILN]


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column is text, and the rest are numbers."""
    rule = ["---", *["---:"] * (len(heading) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, rule, *rows])


def against_peers(results: Sequence[Result], roofline: Roofline) -> str:
    """The main table."""
    names = [KILN, *PEERS]
    rows = []
    for result in results:
        least = roofline.least_ms(result.workload.flops, result.moved_bytes)
        times = [f"{result.ms[name]:.2f}" for name in names]
        ratios = [f"{result.speedup:.2f}x", f"{least / result.ms[KILN]:.0%}"]
        rows.append([f"`{result.workload.op}`, {result.workload.size}", *times, *ratios])
    return table(
        ["Workload", *(f"{name}, ms" for name in names), "Over the best peer", "Of the roofline"], rows
    )


def against_loops(result: Result) -> str:
    """A tiled op beside its plain loop nests."""
    rows = [
        [name, f"{result.ms[name]:.2f}", f"{result.ms[name] / result.ms[KILN]:.1f}x"]
        for name in (KILN, SERIAL, LOOPS)
    ]
    return table([f"`{result.workload.op}`, {result.workload.size}", "ms", "Times kiln's time"], rows)


def report(results: Sequence[Result], roofline: Roofline, rounds: int) -> str:
    """The whole page."""
    speedups = [result.speedup for result in results]
    parts = [
        f"{CORES} cores of {processor_name()}: {roofline.gflops:.0f} GFLOP/s in f32 FMAs, and "
        f"{roofline.gigabytes_per_second:.0f} GB/s from memory.\n"
        f"PyTorch {torch.__version__} and JAX {jax.__version__}. Medians of warm runs; rounds: {rounds}.",
        against_peers(results, roofline),
        f"Over the best peer, the geometric mean is {statistics.geometric_mean(speedups):.2f}x "
        f"and the lowest is {min(speedups):.2f}x.\n"
        "The roofline counts each input and output once at the speed of memory, so a cache can beat it.",
        *(against_loops(result) for result in results if LOOPS in result.ms),
    ]
    return "\n\n".join(parts) + "\n"
