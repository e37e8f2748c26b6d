"""Checks that kiln, PyTorch and JAX agree, then times them in turn on the same cores."""

import argparse
import ctypes
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .contenders import KILN, SERIAL, BenchmarkError, Contender, convolution_loops, kiln, peers
from .machine import measure_roofline
from .report import Result, report
from .workloads import SMALL_CONVOLUTION, WORKLOADS, Workload

TOLERANCE = 1e-4  # Of each tensor's largest magnitude.
# PyTorch's threads spin for up to 0.2 s after their work, and would slow the next contender.
SETTLE_SECONDS = 0.25


def check_agreement(contenders: Sequence[Contender]) -> None:
    """Holds every contender against the first."""
    standard = contenders[0]
    for contender in contenders[1:]:
        for name, expected in standard.outputs.items():
            actual = contender.outputs[name]
            allowed = TOLERANCE * np.abs(expected).max()
            if actual.shape != expected.shape or not np.abs(actual - expected).max() <= allowed:
                raise BenchmarkError(f"{contender.name} and {standard.name} disagree on {name}")


def race(contenders: Sequence[Contender], rounds: int) -> dict[str, float]:
    """Each name's time. Taking turns spreads the machine's slow spells over all of them."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds):
        for contender, own in zip(contenders, times, strict=True):
            time.sleep(SETTLE_SECONDS)
            own.append(contender.time_ms())
    best: dict[str, float] = {}
    for contender, own in zip(contenders, times, strict=True):
        best[contender.name] = min(statistics.median(own), best.get(contender.name, np.inf))
    return best


def measure(workload: Workload, ir_eval: Path, yardsticks: ctypes.CDLL, rounds: int) -> Result:
    """Compiles, checks and times one workload."""
    print(f"timing {workload.name}", file=sys.stderr)
    inputs = workload.inputs()
    command = [str(ir_eval), workload.op, *workload.attributes]
    with tempfile.TemporaryDirectory() as folder:
        contenders = [*peers(workload, inputs), kiln(KILN, command, inputs, Path(folder))]
        if workload is SMALL_CONVOLUTION:
            contenders.append(kiln(SERIAL, [*command, "algorithm=serial"], inputs, Path(folder)))
            contenders.append(convolution_loops(yardsticks, workload, inputs))
        check_agreement(contenders)
        moved = sum(tensor.nbytes for tensor in [*inputs.values(), *contenders[0].outputs.values()])
        return Result(workload, moved, race(contenders, rounds))


def main() -> None:
    """Prints the report."""
    parser = argparse.ArgumentParser(prog="tools/bench.sh", description=__doc__)
    parser.add_argument("filters", nargs="*", metavar="FILTER", help="only workloads whose names contain one")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender gets (default: 5)")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.md", help="also write the report there")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    chosen = [each for each in WORKLOADS if any(text in each.name for text in options.filters or [""])]
    if not chosen:
        parser.error("no workload matches. There are:\n  " + "\n  ".join(each.name for each in WORKLOADS))
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    yardsticks = ctypes.CDLL(options.build / "lib/libkiln_yardsticks.so")
    roofline = measure_roofline(yardsticks)
    try:
        results = [
            measure(each, options.build / "bin/ir-eval", yardsticks, options.rounds) for each in chosen
        ]
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
    text = report(results, roofline, options.rounds)
    print(text, end="")
    if options.output:
        options.output.write_text(text)


if __name__ == "__main__":
    main()
