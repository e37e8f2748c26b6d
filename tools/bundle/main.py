"""Runs kiln's tests and its benchmark on a GPU, and writes the results as it goes."""

import argparse
import ctypes
import json
import os
import queue
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .cases import HOME, Case, Contents, Gpu, Outcome, all_cases, describe, timing_table, workload_names
from .workers import Worker, WorkerError

BACKENDS = ("cuda", "vulkan")
STATUSES = ("passed", "failed", "unsupported", "not run")
MAX_WORKERS = 12  # Each holds a context on the card.
LONGEST_DETAIL = 6000
EPILOG = """Exit status: 0 every case ran, and none failed; 1 one failed, or was not run; 2 bad usage;
3 a back end that was asked for is absent, or there is no device at all."""


def parse() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(prog="run", description=__doc__, epilog=EPILOG, allow_abbrev=False)
    parser.add_argument("words", nargs="*", metavar="WORD", help="only the cases whose names contain one")
    parser.add_argument("--backend", choices=BACKENDS, action="append", help="default: each that is present")
    parser.add_argument(
        "--device", type=int, default=0, metavar="N", help="default: 0, a GPU if there is one"
    )
    limit = "start no case after this long, and end within a tenth more (default: 530)"
    parser.add_argument("--seconds", type=int, default=530, metavar="N", help=limit)
    parser.add_argument(
        "-o", dest="output", type=Path, metavar="FILE.json", help="also keep each outcome there"
    )
    tune = "tune each benchmark case for 20 s into this file, and then time it so"
    parser.add_argument("--tune", type=Path, metavar="FILE.json", help=tune)
    options = parser.parse_intermixed_args()
    if options.seconds < 1 or options.device < 0:
        parser.error("--seconds must be at least 1, and --device at least 0")
    for path in filter(None, [options.output, options.tune]):
        if path.is_dir() or not os.access(path.parent, os.W_OK):
            parser.error(f"{path} cannot be written")
    return options


def set_up_environment() -> None:
    """For the processes that this one starts. The machine's own files come before the bundle's."""

    def append(variable: str, value: object, default: str = "") -> None:
        os.environ[variable] = os.pathsep.join(filter(None, [os.environ.get(variable, default), str(value)]))

    os.environ["PYTHONPATH"] = str(HOME / "python")
    # A worker that is killed leaves its semaphores to the tracker, which would say so.
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"
    append("PATH", os.defpath)  # The tests of exports use a shell and a C compiler.
    append("C_INCLUDE_PATH", HOME / "include")
    # Where NVIDIA's containers keep the driver's manifests.
    append("XDG_DATA_DIRS", "/usr/local/nvidia/share", "/usr/local/share:/usr/share")
    append(
        "__EGL_VENDOR_LIBRARY_DIRS",
        "/usr/local/nvidia/share/glvnd/egl_vendor.d",
        "/etc/glvnd/egl_vendor.d:/usr/share/glvnd/egl_vendor.d",
    )
    for folder in (HOME / "loaders").iterdir():
        try:
            ctypes.CDLL(folder.name)
        except OSError:
            append("LD_LIBRARY_PATH", folder)


class Run:
    """The cases, and the time that is left for them."""

    def __init__(self, seconds: int, output: Path | None) -> None:
        self.began = time.monotonic()
        self.seconds = seconds
        self.output = output
        self.devices: dict[Gpu, tuple[bool, str]] = {}
        self.cases: list[Case] = []
        self.workers = [Worker() for _ in range(min(len(os.sched_getaffinity(0)), MAX_WORKERS))]
        self.is_stopped = False
        self.lock = threading.Lock()

    def elapsed(self) -> float:
        """In seconds."""
        return time.monotonic() - self.began

    def save(self) -> None:
        """Whole or not at all."""
        if not self.output:
            return
        results = [
            {
                "backend": gpu.backend,
                "present": is_present,
                "description": description,
                "cases": [to_json(case) for case in self.cases if case.gpu == gpu],
            }
            for gpu, (is_present, description) in self.devices.items()
        ]
        part = self.output.with_name(self.output.name + ".part")
        part.write_text(json.dumps(results, indent=1) + "\n")
        part.replace(self.output)

    def run_case(self, worker: Worker, case: Case) -> None:
        """Unless the time is up. No case may take more than a quarter of it."""
        began = self.elapsed()
        if self.is_stopped or began > self.seconds:
            return
        try:
            outcome = worker.call(
                min(max(self.seconds / 4, 130), 1.07 * self.seconds - began), case.run, case.gpu
            )
        except WorkerError as error:
            outcome = Outcome("not run" if self.is_stopped else "failed", abridged(str(error)))
        times = "".join(f"; {name} {ms:.4g} ms" for name, ms in outcome.ms.items())
        with self.lock:
            case.outcome = outcome
            verdict = f"{outcome.status} in {self.elapsed() - began:.0f} s{times}"
            print(f"[{self.elapsed():3.0f} s] {case.gpu.backend} {case.name}: {verdict}")
            print(outcome.detail, end="\n" * bool(outcome.detail), flush=True)
            self.save()

    def run_together(self, cases: list[Case], workers: list[Worker]) -> None:
        """Starts them in order."""
        waiting = queue.SimpleQueue[Case | None]()
        for case in [*cases, *[None] * len(workers)]:
            waiting.put(case)

        def work(worker: Worker) -> None:
            for case in iter(waiting.get, None):
                self.run_case(worker, case)

        with ThreadPoolExecutor(len(workers)) as pool:
            list(pool.map(work, workers))

    def stop_workers(self) -> None:
        """That frees the card."""
        for worker in self.workers:
            worker.stop()

    def interrupt(self, *_: object) -> None:
        """What has been found so far is still reported."""
        self.is_stopped = True
        self.stop_workers()

    def summary(self, gpu: Gpu) -> str:
        """The counts of each kind of case, and the benchmark's table."""
        is_present, description = self.devices[gpu]
        if not is_present:
            return f"{gpu.backend}: absent: {description}\n"
        cases = [case for case in self.cases if case.gpu == gpu]
        counts = Counter((case.kind, case.outcome.status) for case in cases)
        kinds = dict.fromkeys(case.kind for case in cases)
        rows = [["cases", *STATUSES], *([kind, *(str(counts[kind, x]) for x in STATUSES)] for kind in kinds)]
        lines = [f"{gpu.backend}: {description}", *("".join(f"{x:13}" for x in row).rstrip() for row in rows)]
        if timed := [case for case in cases if case.outcome.ms]:
            try:
                lines += [
                    "",
                    self.workers[0].call(
                        max(1.1 * self.seconds - self.elapsed(), 8), timing_table, gpu, timed
                    ),
                ]
            except WorkerError as error:
                lines.append(f"The times stand above, since no table could be made: {error}")
        return "\n".join(lines) + "\n"


def abridged(text: str) -> str:
    """The first failure is at the start, and the reason for stopping at the end."""
    half = LONGEST_DETAIL // 2
    return text if len(text) <= LONGEST_DETAIL else f"{text[:half]}\n...\n{text[-half:]}"


def to_json(case: Case) -> dict[str, object]:
    """`run_ms` is kiln's time."""
    outcome = case.outcome
    extras = {"detail": outcome.detail, "run_ms": outcome.ms.get("kiln"), "ms": outcome.ms}
    return {
        "case": case.name,
        "status": outcome.status,
        **{key: value for key, value in extras.items() if value},
    }


def complain(problem: str, fix: str, status: int) -> int:
    """Returns the status."""
    print(f"error: {problem}\nFix: {fix}", file=sys.stderr)
    return status


def run_all(run: Run, options: argparse.Namespace) -> int:
    """Returns the exit status."""
    contents, first = Contents.read(), run.workers[0]
    try:
        checked, timed = first.call(120, workload_names, contents.small)
        first.call(120, exec, "import kiln")
    except WorkerError as error:
        return complain(
            str(error), "run this with Python 3.12, which must have PyTorch, NumPy and safetensors.", 2
        )
    cases = [
        each
        for each in all_cases(contents, checked, timed)
        if any(word in each[0] for word in options.words or [""])
    ]
    if not cases:
        return complain("no case has such a name", "give part of a name, such as `matmul` or `bench`.", 2)
    for backend in options.backend or BACKENDS:
        gpu = Gpu(backend, options.device, contents.small, options.tune)
        try:
            run.devices[gpu] = first.call(60, describe, gpu)
        except WorkerError as error:
            run.devices[gpu] = False, str(error)
    present = [gpu for gpu, (is_present, _) in run.devices.items() if is_present]
    run.cases = [Case(gpu, name, function) for name, function in cases for gpu in present]
    run.save()

    run.run_together([case for case in run.cases if case.kind != "bench"], run.workers)
    run.stop_workers()
    run.run_together([case for case in run.cases if case.kind == "bench"], [first])
    for gpu in run.devices:
        print(f"\n{run.summary(gpu)}", end="", flush=True)

    statuses = Counter(case.outcome.status for case in run.cases)
    if statuses["failed"]:
        return complain(f"{statuses['failed']} cases failed", "run one alone, by its name.", 1)
    if statuses["not run"]:
        return complain(
            f"{statuses['not run']} cases were not run", "name them, or give more `--seconds`.", 1
        )
    if not present or (options.backend and len(present) < len(run.devices)):
        return complain(
            "a device is absent", "install its driver, or give another `--backend` or `--device`.", 3
        )
    return 0


def main() -> int:
    """Returns the exit status."""
    options = parse()
    set_up_environment()
    run = Run(options.seconds, options.output)
    signal.signal(signal.SIGINT, run.interrupt)
    signal.signal(signal.SIGTERM, run.interrupt)
    try:
        return run_all(run, options)
    finally:
        run.stop_workers()
