"""What the bundle runs. The functions that take a device are called in a worker."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from .workers import WorkerError

HOME = Path(__file__).resolve().parents[2]
SEEDS_IN_A_CASE = 50


@dataclass(frozen=True)
class Contents:
    """What tools/bundle.sh was asked for, and has packed."""

    tests: list[str]
    random: int
    small: bool

    @staticmethod
    def read() -> "Contents":
        """From the bundle."""
        return Contents(**json.loads((HOME / "contents.json").read_text()))


@dataclass(frozen=True)
class Gpu:
    """One back end's device."""

    backend: str
    number: int
    small: bool
    tuning: Path | None

    def place(self) -> Any:
        """For the benchmark."""
        from bench.gpu import Place

        return Place(self.backend, str(self.number), self.small, self.tuning)


@dataclass
class Outcome:
    """`status` is "passed", "failed", "unsupported" or "not run"."""

    status: str = "not run"
    detail: str = ""
    ms: dict[str, float] = field(default_factory=dict)  # Of a benchmark, by contender.


@dataclass
class Case:
    """Its name is KIND-WHAT."""

    gpu: Gpu
    name: str
    run: Callable[[Gpu], Outcome]
    outcome: Outcome = field(default_factory=Outcome)

    @property
    def kind(self) -> str:
        """Such as "op" or "bench"."""
        return self.name.partition("-")[0]


def describe(gpu: Gpu) -> tuple[bool, str]:
    """Whether the device is present, and its description or why it is not."""
    import kiln

    try:
        return True, kiln.Device(gpu.backend, device=gpu.number).description
    except kiln.Error as error:
        return False, error.message


def run_command(command: list[str], settings: Mapping[str, str], gpu: Gpu) -> Outcome:
    """Tests, which the environment points at the one device."""
    chosen = {
        "KILN_TEST_DEVICE": gpu.backend,
        "KILN_TEST_DEVICE_NUMBER": str(gpu.number),
        "KILN_TEST_CUDA_GPU": "1",
    }
    environment = {**os.environ, **chosen, **settings, "KILN_SOURCE_DIR": str(HOME / "source")}
    status = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, check=False).returncode
    if status != 0:
        raise WorkerError(f"{Path(command[0]).name} ended with status {status}")
    return Outcome("passed")


def run_workload(is_timed: bool, name: str, gpu: Gpu) -> Outcome:
    """One that the device's limits refuse is no failure."""
    import kiln
    from bench.gpu import check, measure

    try:
        if not is_timed:
            check(gpu.place(), name)
            return Outcome("passed")
        timing = measure(gpu.place(), name)
        return Outcome("failed" if timing.troubles else "passed", "\n".join(timing.troubles), timing.ms)
    except kiln.Error as error:
        if error.code != "unsupported":
            raise
        return Outcome("unsupported", error.message)


def workload_names(small: bool) -> tuple[list[str], list[str]]:
    """Of those that are checked, and of those that are timed."""
    from bench.gpu_suites import checked_workloads, timed_rows

    return list(checked_workloads(small)), list(timed_rows(small))


def timing_table(gpu: Gpu, cases: list[Case]) -> str:
    """Of the cases that have been timed."""
    from bench.gpu import Timing, report
    from bench.gpu_suites import timed_rows

    rows = {case_name("bench", name): row for name, row in timed_rows(gpu.small).items()}
    timings = [
        Timing(rows[case.name].name, rows[case.name].workload.flops, case.outcome.ms) for case in cases
    ]
    return report(gpu.place(), timings)


def case_name(kind: str, what: str) -> str:
    """One word of a command line."""
    return f"{kind}-{re.sub(r'[^A-Za-z0-9^]+', '_', what)}"


def all_cases(
    contents: Contents, checked: list[str], timed: list[str]
) -> Iterator[tuple[str, Callable[[Gpu], Outcome]]]:
    """The most telling come first."""
    kinds = {"backends": "value", "ops": "op", "export": "export"}
    for test in contents.tests:
        folder, _, what = test.removesuffix("_test").partition("_")
        kind = "graph" if folder == "ops" and what.startswith("graph") else kinds[folder]
        command = [str(HOME / "tests" / test), "--test-suite-exclude=ptxas"]
        # The random programs have cases of their own.
        yield (
            case_name(kind, what),
            partial(run_command, command, {"KILN_RANDOM_PROGRAMS": "0"} if what == "random" else {}),
        )
    yield (
        "python-devices",
        partial(
            run_command, [sys.executable, "-m", "pytest", str(HOME / "source/tests/python/test_gpu.py")], {}
        ),
    )
    for name in checked:
        yield case_name("size", name), partial(run_workload, False, name)
    for first in range(1, contents.random + 1, SEEDS_IN_A_CASE):
        count = min(SEEDS_IN_A_CASE, contents.random + 1 - first)
        seeds = {"KILN_RANDOM_SEED": str(first), "KILN_RANDOM_PROGRAMS": str(count)}
        yield f"random-{first}", partial(run_command, [str(HOME / "tests/backends_random_test")], seeds)
    for name in timed:
        yield case_name("bench", name), partial(run_workload, True, name)
