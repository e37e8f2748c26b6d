"""The results, as Markdown."""

import statistics
from collections.abc import Sequence

import torch

from .contenders import KILN, LOOPS, OWN, PEERS, SERIAL, UNCHECKED
from .machine import CACHED_BYTES, Roofline
from .optional import jax
from .race import Result

OTHERS = (SERIAL, LOOPS)


def title(result: Result) -> str:
    """For the first column."""
    return f"`{result.workload.op}`, {result.workload.size}"


def time(ms: float) -> str:
    """Three significant digits."""
    return f"{ms:.0f}" if ms >= 100 else f"{ms:#.3g}"


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column is text, and the rest are numbers."""
    rule = ["---", *["---:"] * (len(heading) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, rule, *rows])


def against_peers(results: Sequence[Result], roofline: Roofline) -> str:
    """The main table."""
    names = [KILN, *PEERS]
    rows = []
    for result in results:
        share = roofline.share(result.workload.cpu_flops, result.moved_bytes, result.ms[KILN])
        times = [time(result.ms[name]) for name in names]
        ratios = [f"{result.speedup:.2f}x", "" if share is None else f"{share:.0%}"]
        rows.append([title(result), *times, *ratios])
    return table(
        ["Workload", *(f"{name}, ms" for name in names), "Over the best peer", "Of the roofline"], rows
    )


def costs(results: Sequence[Result]) -> str:
    """What compiling, the checks and writing one's own kernel cost."""
    rows = []
    for result in results:
        ms = result.ms
        own = (
            [f"{ms[OWN] / ms[KILN]:.2f}x", f"{result.best_peer_ms / ms[OWN]:.2f}x"] if OWN in ms else ["", ""]
        )
        rows.append([title(result), f"{result.compile_ms:.0f}", f"{ms[KILN] / ms[UNCHECKED] - 1:+.0%}", *own])
    heading = ["Workload", "Compiling, ms", "The checks", "Own kernel's time over the op's", "Its speed-up"]
    return table(heading, rows)


def against_others(result: Result) -> str:
    """An op beside its plain loop nests."""
    rows = [
        [name, time(result.ms[name]), f"{result.ms[name] / result.ms[KILN]:.2f}x"]
        for name in (KILN, *OTHERS)
        if name in result.ms
    ]
    return table([title(result), "ms", "Times kiln's time"], rows)


def report(results: Sequence[Result], roofline: Roofline, rounds: int, launch_us: float | None) -> str:
    """The whole page. `launch_us` is given if the costs were measured."""
    speedups = [result.speedup for result in results]
    parts = [
        f"{roofline.machine}: {roofline.gflops:.0f} GFLOP/s in f32 FMAs, and "
        f"{roofline.gigabytes_per_second:.0f} GB/s from memory.\n"
        f"PyTorch {torch.__version__} and JAX {jax.__version__}. Medians of warm runs; rounds: {rounds}.",
        against_peers(results, roofline),
        f"Over the best peer, the geometric mean is {statistics.geometric_mean(speedups):.2f}x "
        f"and the lowest is {min(speedups):.2f}x.\n"
        f"A memory-bound workload under {CACHED_BYTES >> 20} MiB runs partly from cache, and has no share "
        "of the roofline. Nor has one that beat the measured limits.",
    ]
    if launch_us is not None:
        parts += [costs(results), f"A tiny launch takes {launch_us:.2f} microseconds."]
    parts += [against_others(result) for result in results if result.ms.keys() & OTHERS]
    return "\n\n".join(parts) + "\n"
