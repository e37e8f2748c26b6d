"""Checks kiln's results on a GPU, and then times it beside PyTorch and torch.compile, in one process."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import kiln
import torch
from torch.utils.dlpack import from_dlpack

from .contenders import KILN, PEERS, TOLERANCE, BenchmarkError, Contender
from .gpu_clock import CudaClock, cache_flusher, median_cold_ms, wall_ms
from .gpu_suites import Row, checked_workloads, timed_rows
from .race import check_agreement, race
from .report import table, time
from .timing import Action
from .workload import Tensors, Workload

EAGER, COMPILED, _ = PEERS
COPY = "a copy"
FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
TOLERANCES = {"f32": TOLERANCE, "f16": 2**-8, "bf16": 2**-5}
IR_EVAL = Path(kiln.__file__).parents[2] / "bin/ir-eval"
FLUSHED_BYTES = 1 << 29  # Ten times an H100's L2 cache.


@dataclass(frozen=True)
class Place:
    """Where kiln runs, and at which sizes."""

    backend: str
    device: str = ""
    small: bool = False
    tuning: Path | None = None  # A file that each timed workload is first tuned into.


@dataclass
class Timing:
    """One row's results."""

    name: str
    flops: int
    ms: dict[str, float]  # By contender.
    troubles: list[str] = field(default_factory=list)  # Why a peer is missing.


@cache
def open_device(place: Place) -> kiln.Device:
    """Once for the process."""
    return kiln.Device(place.backend, device=place.device)


@cache
def flusher(place: Place) -> Action:
    """For that device's cache."""
    return cache_flusher(open_device(place), 1 << 12 if place.small else FLUSHED_BYTES)


@cache
def cuda_timer(place: Place) -> Callable[[Action], float]:
    """The median time of what an action queues on the default stream."""
    clock = CudaClock(open_device(place).zeros("u8", [1]).__dlpack_device__()[1])
    return lambda action: median_cold_ms(flusher(place), partial(clock.time_ms, action))


def peer_place(place: Place) -> tuple[torch.device, Callable[[Action], float]]:
    """Where PyTorch runs, and how it is timed. Beside Vulkan that is the first CUDA card."""
    if not torch.cuda.is_available():
        return torch.device("cpu"), lambda action: median_cold_ms(lambda: None, partial(wall_ms, action))
    card = place if place.backend == "cuda" else Place("cuda", "", place.small)
    return torch.device("cuda", open_device(card).zeros("u8", [1]).__dlpack_device__()[1]), cuda_timer(card)


def to_numpy(workload: Workload, outputs: Sequence[torch.Tensor]) -> Tensors:
    """In f32, by name."""
    return {name: out.float().cpu().numpy() for name, out in zip(workload.outputs, outputs, strict=True)}


def setting(text: str) -> tuple[str, Any]:
    """From a workload's NAME=VALUE."""
    name, _, value = text.partition("=")
    return name, json.loads(value)


def tune(place: Place, row: Row, inputs: Mapping[str, torch.Tensor]) -> None:
    """Has `ir-eval` add the row's best tilings to the place's file."""
    known = kiln.ops()[row.workload.op].inputs
    types = [f"{name}={row.dtype}{list(tensor.shape)}" for name, tensor in inputs.items() if name in known]
    command = [str(IR_EVAL), row.workload.op, *types, *row.workload.attributes, "--tune", str(place.tuning)]
    command += [
        "--tune-seconds",
        "1" if place.small else "20",
        "--backend",
        place.backend,
        "--device",
        place.device or "0",
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise BenchmarkError(result.stderr)


def with_kiln(
    place: Place,
    workload: Workload,
    inputs: Mapping[str, torch.Tensor],
    tolerance: float,
    tuning: Path | None = None,
) -> Contender:
    """It is given only the inputs that its op takes."""
    device, known = open_device(place), kiln.ops()[workload.op].inputs
    settings = dict(map(setting, workload.attributes))
    values = {name: device.upload(tensor) for name, tensor in inputs.items() if name in known}
    numbers = {name: value for name, value in settings.items() if name in known}
    launch = device.compile(kiln.op(workload.op, **values, **settings), tuning=tuning).bind(
        **values, **numbers
    )
    launch.start()
    outputs = to_numpy(workload, [from_dlpack(launch.outputs[name].to_host()) for name in workload.outputs])

    def time_ms() -> float:
        if place.backend == "cuda":
            return cuda_timer(place)(launch.start)
        return median_cold_ms(flusher(place), launch.time_ms)

    return Contender(KILN, outputs, time_ms, tolerance=tolerance)


def check(place: Place, name: str) -> None:
    """Holds one of `checked_workloads` against PyTorch on the processor."""
    workload = checked_workloads(place.small)[name]
    inputs = {key: torch.from_numpy(array) for key, array in workload.inputs().items()}
    ours = with_kiln(place, workload, inputs, TOLERANCE)
    standard = Contender(EAGER, to_numpy(workload, workload.torch_forms[0](*inputs.values())), float)
    check_agreement(workload, [standard, ours])


@dataclass(frozen=True)
class Peers:
    """All of a row that is the same for each of kiln's back ends."""

    inputs: dict[str, torch.Tensor]  # On the host.
    standard: Contender  # PyTorch in f32, on those inputs.
    runs: list[tuple[str, Action]]
    troubles: list[str]


@lru_cache(maxsize=1)
def prepare_peers(name: str, small: bool, where: torch.device) -> Peers:
    """Compiles each form, and checks its results."""
    row: Row = timed_rows(small)[name]
    workload, tolerance = row.workload, TOLERANCES[row.dtype]
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.compiler.reset()
    inputs = {key: torch.from_numpy(array).to(FLOATS[row.dtype]) for key, array in workload.inputs().items()}
    tensors = [tensor.to(where) for tensor in inputs.values()]
    exact = workload.torch_forms[0](*(tensor.float() for tensor in tensors))
    standard = Contender("PyTorch in f32", to_numpy(workload, exact), float)

    runs: list[tuple[str, Action]] = []
    troubles = []
    for form in workload.torch_forms:
        for peer, function in ((EAGER, form), (COMPILED, torch.compile(form, dynamic=False))):
            try:
                outputs = to_numpy(workload, function(*tensors))
                check_agreement(workload, [standard, Contender(peer, outputs, float, tolerance=tolerance)])
                runs.append((peer, partial(function, *tensors)))
            except Exception as error:  # Whatever stops a peer must not cost the row its other figures.
                troubles.append(f"{peer}: {error}")
    # It reads and writes as many bytes as the workload must.
    elements = sum(tensor.numel() for tensor in [*tensors, *exact])
    source = torch.ones(elements // 2, dtype=FLOATS[row.dtype], device=where)
    runs.append((COPY, partial(torch.empty_like(source).copy_, source)))
    return Peers(inputs, standard, runs, troubles)


def measure(place: Place, name: str, rounds: int = 3) -> Timing:
    """One of `timed_rows`."""
    row = timed_rows(place.small)[name]
    where, timer = peer_place(place)
    peers = prepare_peers(name, place.small, where)
    if place.tuning:
        tune(place, row, peers.inputs)
    ours = with_kiln(place, row.workload, peers.inputs, TOLERANCES[row.dtype], place.tuning)
    check_agreement(row.workload, [peers.standard, ours])
    contenders = [ours, *(Contender(peer, {}, partial(timer, run)) for peer, run in peers.runs)]
    return Timing(name, row.workload.flops, race(contenders, rounds, settle_seconds=0), peers.troubles)


def report(place: Place, timings: Sequence[Timing]) -> str:
    """A table in Markdown, under the names of the devices."""
    rows = []
    for each in timings:
        ms = each.ms
        best = min((ms[peer] for peer in (EAGER, COMPILED) if peer in ms), default=0)
        rate = (
            [f"{each.flops / ms[KILN] / 1e9:.3g}", ""] if each.flops else ["", f"{ms[COPY] / ms[KILN]:.0%}"]
        )
        times = [time(ms[name]) if name in ms else "" for name in (KILN, EAGER, COMPILED)]
        rows.append([each.name, *times, f"{best / ms[KILN]:.2f}x" if best else "", *rate])
    heading = ["Workload", *(f"{name}, ms" for name in (KILN, EAGER, COMPILED))]
    heading += ["Over the best peer", "TFLOP/s", "Of a copy's bandwidth"]
    where, _ = peer_place(place)
    peer = torch.cuda.get_device_name(where) if where.type == "cuda" else "the processor, as it finds no GPU"
    return (
        f"Kiln on {open_device(place).description}; PyTorch {torch.__version__} on {peer}.\n"
        f"Medians by the device's clock, each run after a flush of the cache. TF32 is off."
        f"{' Kiln is tuned for each row.' if place.tuning else ''}\n\n"
        f"{table(heading, rows)}\n"
    )


def main() -> None:
    """What `tools/bench.sh --backend cuda` runs."""
    parser = argparse.ArgumentParser(prog="tools/bench.sh", description=__doc__, allow_abbrev=False)
    parser.add_argument("filters", nargs="*", metavar="FILTER", help="only workloads whose names contain one")
    parser.add_argument("--backend", choices=["cuda", "vulkan"], required=True)
    parser.add_argument("--device", default="", help="its number, or part of its name (default: the first)")
    parser.add_argument("--small", action="store_true", help="tiny sizes, for a simulated device")
    parser.add_argument("--tune", type=Path, metavar="FILE", help="first tune each workload into this file")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender gets (default: 5)")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.md", help="also write the report there")
    options = parser.parse_args()
    place, rows = (
        Place(options.backend, options.device, options.small, options.tune),
        timed_rows(options.small),
    )
    names = [name for name in rows if any(text in name for text in options.filters or [""])]
    if not names:
        parser.error("no workload matches. There are:\n  " + "\n  ".join(rows))
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.output and not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent}")
    try:
        open_device(place)
        timings = [measure(place, name, options.rounds) for name in names]
    except (kiln.Error, BenchmarkError) as error:
        print(error, file=sys.stderr)
        sys.exit(3 if isinstance(error, kiln.Error) and error.code in ("unavailable", "unsupported") else 1)
    text = report(place, timings)
    print(text, end="")
    if options.output:
        options.output.write_text(text)
    if troubles := [f"{each.name}: {trouble}" for each in timings for trouble in each.troubles]:
        sys.exit("\n".join(troubles))


if __name__ == "__main__":
    main()
