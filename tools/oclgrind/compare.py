"""Times the reference beside Oclgrind, each with every check on, and holds both to NumPy's results."""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).resolve().parent
GOAL = 20
KILN_RUNS = 9

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Workload:
    """NAME.kir, and the kernel of that name in kernels.cl, whose arguments are the inputs, `out` and `n`."""

    name: str
    title: str
    n: int
    invocations: tuple[int, int, int]
    workgroup: tuple[int, int, int]
    inputs: dict[str, Floats]
    expected: Floats


def workloads() -> list[Workload]:
    """The inputs are small whole numbers, so every sum is exact, fused or not."""
    random = np.random.default_rng(0)
    n, length = 128, 1 << 18
    a, b, terms = (random.integers(-8, 9, shape).astype(np.float32) for shape in [(n, n), (n, n), (length,)])
    factors = {"a": a, "b": b}
    sums = terms.reshape(-1, 256).sum(axis=1)
    return [
        Workload(
            "naive_product", "Naive product, 128 x 128 x 128", n, (n * n, 1, 1), (64, 1, 1), factors, a @ b
        ),
        Workload(
            "tiled_product", "The same in shared tiles of 16 x 16", n, (n, n, 1), (16, 16, 1), factors, a @ b
        ),
        Workload(
            "tree_sum", "Tree sums of 262,144 values", length, (length, 1, 1), (256, 1, 1), {"a": terms}, sums
        ),
    ]


def run(command: list[str | Path], folder: Path) -> tuple[float, str]:
    """The process's wall time in seconds, and its output. Either tool reports a fault on standard error."""
    start = time.perf_counter()
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if result.returncode != 0 or result.stderr:
        sys.exit(f"{command[0]} failed, or found a fault:\n{result.stderr[:2000]}")
    return seconds, result.stdout


def check(tool: str, workload: Workload, actual: Floats) -> None:
    """A time counts only beside the right answer."""
    if not np.array_equal(actual.ravel(), workload.expected.ravel()):
        sys.exit(f"{tool} disagrees with NumPy on {workload.name}")


def time_oclgrind(workload: Workload, folder: Path) -> float:
    """Seconds for one process."""
    lines = [str(HERE / "kernels.cl"), workload.name]
    lines += [" ".join(map(str, sizes)) for sizes in (workload.invocations, workload.workgroup)]
    for values in workload.inputs.values():
        lines.append(f"<size={values.nbytes}> " + " ".join(f"{value:.0f}" for value in values.ravel()))
    lines += [f"<size={workload.expected.nbytes} noinit dump>", f"<size=4> {workload.n}"]
    (folder / "run.sim").write_text("\n".join(lines) + "\n")
    seconds, output = run(["oclgrind-kernel", "--data-races", "--uninitialized", "run.sim"], folder)
    check("Oclgrind", workload, np.array(re.findall(r"out\[\d+\] = (\S+)", output), np.float32))
    return seconds


def time_kiln(workload: Workload, folder: Path, ir_eval: Path) -> tuple[float, float]:
    """Median seconds for the whole process, and for the evaluation within it."""
    for name, values in workload.inputs.items():
        np.save(folder / f"{name}.npy", values)
    files = [f"{name}={name}.npy" for name in workload.inputs]
    runs = [run([ir_eval, HERE / f"{workload.name}.kir", *files, "--json"], folder) for _ in range(KILN_RUNS)]
    results = [json.loads(output) for _, output in runs]
    for result in results:
        check("kiln", workload, np.array(result["outputs"]["out"]["data"], np.float32))
    inside = statistics.median(float(result["run_ms"]) for result in results) / 1000
    return statistics.median(seconds for seconds, _ in runs), inside


def main() -> None:
    """Prints a Markdown table. The exit status is 1 if a ratio is below the goal."""
    parser = argparse.ArgumentParser(prog="tools/bench_oclgrind.sh", description=__doc__)
    parser.add_argument("--ir-eval", type=Path, required=True, help=argparse.SUPPRESS)
    ir_eval = parser.parse_args().ir_eval.resolve()
    print(f"On {len(os.sched_getaffinity(0))} cores. The ratio is of whole processes.\n")
    print("| Kernel | Oclgrind, ms | `ir-eval`, ms | Ratio | Of that, evaluating, ms |")
    print("|---|---:|---:|---:|---:|")
    lowest = math.inf
    with tempfile.TemporaryDirectory() as folder:
        for workload in workloads():
            theirs = time_oclgrind(workload, Path(folder))
            ours, inside = time_kiln(workload, Path(folder), ir_eval)
            lowest = min(lowest, theirs / ours)
            cells = [
                f"{theirs * 1000:,.0f}",
                f"{ours * 1000:.1f}",
                f"{theirs / ours:.0f}x",
                f"{inside * 1000:.2f}",
            ]
            print(f"| {workload.title} | {' | '.join(cells)} |", flush=True)
    if lowest < GOAL:
        sys.exit(f"The lowest ratio, {lowest:.1f}, is below the goal of {GOAL}.")


if __name__ == "__main__":
    main()
