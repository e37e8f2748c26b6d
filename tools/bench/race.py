"""One workload, checked and timed."""

import ctypes
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .contenders import (
    KILN,
    OWN,
    PEERS,
    SERIAL,
    UNCHECKED,
    BenchmarkError,
    Contender,
    Kiln,
    convolution_loops,
    peers,
)
from .suites import SMALL_CONVOLUTION
from .workload import Workload

# PyTorch's threads spin for up to 0.2 s after their work, and would slow the next contender.
SETTLE_SECONDS = 0.25


@dataclass(frozen=True)
class Result:
    """One workload's times."""

    workload: Workload
    moved_bytes: int  # Each input and output, once.
    ms: dict[str, float]  # By contender.
    compile_ms: float

    @property
    def best_peer_ms(self) -> float:
        """The time to beat."""
        return min(self.ms[peer] for peer in PEERS)

    @property
    def speedup(self) -> float:
        """Of kiln over the best peer."""
        return self.best_peer_ms / self.ms[KILN]


def check_agreement(workload: Workload, contenders: Sequence[Contender]) -> None:
    """Holds every contender against the first."""
    standard = contenders[0]
    for contender in contenders[1:]:
        for name, expected in standard.outputs.items():
            actual = contender.outputs[name]
            allowed = contender.tolerance * np.abs(expected).max()
            if actual.shape != expected.shape or not np.abs(actual - expected).max() <= allowed:
                raise BenchmarkError(
                    f"{workload.name}: {contender.name} and {standard.name} disagree on {name}"
                )


def race(
    contenders: Sequence[Contender], rounds: int, settle_seconds: float = SETTLE_SECONDS
) -> dict[str, float]:
    """Each name's time. Taking turns spreads the machine's slow spells over all of them."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds):
        for contender, own in zip(contenders, times, strict=True):
            own.append(contender.time_ms())
            time.sleep(settle_seconds if contender.name in PEERS else 0)
    best: dict[str, float] = {}
    for contender, own in zip(contenders, times, strict=True):
        best[contender.name] = min(statistics.median(own), best.get(contender.name, np.inf))
    return best


def measure(workload: Workload, kiln: Kiln, yardsticks: ctypes.CDLL, rounds: int, costs: bool) -> Result:
    """With `costs`, kiln also runs in the other ways that it is compared with."""
    print(f"timing {workload.name}", file=sys.stderr)
    inputs = workload.inputs()
    op = [workload.op, *workload.attributes]
    with tempfile.TemporaryDirectory() as folder:
        programs = {KILN: op}
        if costs:
            programs[UNCHECKED] = [*op, "--unchecked"]
        if costs and workload.own_kernel:
            programs[OWN] = [str(Path(__file__).parent / "kernels" / workload.own_kernel)]
        contenders = peers(workload, inputs)
        if costs and workload is SMALL_CONVOLUTION:
            programs[SERIAL] = [*op, "algorithm=serial"]
            contenders.append(convolution_loops(yardsticks, workload, inputs))
        inputs = workload.for_kiln(inputs)
        ours = kiln.contenders(programs, inputs, Path(folder))
        contenders += ours
        check_agreement(workload, contenders)
        moved = sum(tensor.nbytes for tensor in [*inputs.values(), *contenders[0].outputs.values()])
        ms = race(contenders, rounds)
        return Result(workload, moved, ms, statistics.median(ours[0].compile_ms))
