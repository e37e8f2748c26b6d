"""The ways of running a workload. Making a contender compiles it and runs it once."""

import ctypes
import json
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from torch._inductor.cpu_vec_isa import pick_vec_isa

from .machine import CORES
from .optional import jax
from .timing import median_ms
from .workload import Tensors, Workload

KILN = "kiln"
PEERS = ("PyTorch", "torch.compile", "jax.jit")
UNCHECKED = "kiln, `--unchecked`"
OWN = "a user's own kernel"
SERIAL = "kiln, `algorithm=serial`"
LOOPS = "C++ loop nest at -O2, one thread"
TOLERANCE = 1e-4  # Of each tensor's largest magnitude.


class BenchmarkError(Exception):
    """A contender failed, or gave other results than the rest."""


@dataclass(frozen=True)
class Contender:
    """Several may share a name, which then stands for the fastest of them."""

    name: str
    outputs: Tensors
    time_ms: Callable[[], float]
    compile_ms: list[float] = field(default_factory=list)  # Kiln compiles for every turn.
    tolerance: float = TOLERANCE


def output_of(*command: object) -> str:
    """What a program prints. It must succeed."""
    words = list(map(str, command))
    process = subprocess.run(words, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        raise BenchmarkError(f"{' '.join(words)} failed:\n{process.stdout}{process.stderr}")
    return process.stdout


def use_every_core() -> None:
    """Readies PyTorch to be timed."""
    if not pick_vec_isa():
        raise BenchmarkError("torch.compile cannot build vector code here, so its times would flatter kiln")
    torch.set_num_threads(CORES)
    torch.compiler.reset()


def in_process(
    name: str, workload: Workload, run: Callable[[], Sequence[Any]], tolerance: float = TOLERANCE
) -> Contender:
    """A contender that Python calls and times."""
    outputs = dict(zip(workload.outputs, map(np.array, map(np.asarray, run())), strict=True))
    return Contender(name, outputs, lambda: median_ms(run), tolerance=tolerance)


def peers(workload: Workload, inputs: Tensors) -> list[Contender]:
    """Every form, on every peer. PyTorch's first form comes first."""
    use_every_core()

    # Each gets copies, with the alignment that its library prefers, and may work in place.
    def with_torch(name: str, form: Callable[..., Any]) -> Contender:
        tensors = [torch.tensor(array) for array in inputs.values()]
        first = in_process(name, workload, lambda: form(*tensors))
        pairs = zip((tensor.numpy() for tensor in tensors), inputs.values(), strict=True)
        changed = [(own, given) for own, given in pairs if not np.array_equal(own, given)]

        # ir-eval does this between runs, and it changes what the caches hold.
        def restore() -> None:
            for own, given in changed:
                np.copyto(own, given)

        return replace(first, time_ms=lambda: median_ms(lambda: form(*tensors), restore))

    def with_jax(name: str, form: Callable[..., Any]) -> Contender:
        arrays = [jax.numpy.array(array) for array in inputs.values()]
        return in_process(name, workload, lambda: [out.block_until_ready() for out in form(*arrays)])

    eager, compiled, jitted = PEERS
    return [
        *(with_torch(eager, form) for form in workload.torch_forms),
        *(with_torch(compiled, torch.compile(form, dynamic=False)) for form in workload.torch_forms),
        *(with_jax(jitted, jax.jit(form)) for form in workload.jax_forms),
    ]


@dataclass(frozen=True)
class Kiln:
    """ir-eval, on the CPU. Bounds checks and asserts are on unless a program's arguments say otherwise."""

    ir_eval: Path
    flags: Sequence[str]

    def run(self, *arguments: str) -> dict[str, Any]:
        """What it prints."""
        command = [str(self.ir_eval), *arguments, "--backend", "cpu", "--json", "--no-cache", *self.flags]
        return dict(json.loads(output_of(*command)))

    def contenders(self, programs: dict[str, list[str]], inputs: Tensors, folder: Path) -> list[Contender]:
        """`programs` gives, by name, an op or a file and its arguments."""
        given, results = folder / "inputs.safetensors", folder / "outputs.safetensors"
        save_file(inputs, given)

        def contender(name: str, program: list[str]) -> Contender:
            compile_ms: list[float] = []

            def run(*flags: str) -> float:
                printed = self.run(*program, "--inputs", str(given), "-o", str(results), *flags)
                compile_ms.append(printed["compile_ms"])
                return float(printed["run_ms"])

            run()
            return Contender(name, load_file(results), lambda: run("--bench"), compile_ms)

        return [contender(name, program) for name, program in programs.items()]

    def tiny_launch_us(self) -> float:
        """From starting a kernel of four invocations to knowing that it is done."""
        return 1e3 * float(self.run("ln_scale", "--fixture", "--bench")["run_ms"])


def convolution_loops(yardsticks: ctypes.CDLL, workload: Workload, inputs: Tensors) -> Contender:
    """conv2d_loops.cpp."""
    batch, channels, height, width = inputs["input"].shape
    filters, _, kernel, _ = inputs["weight"].shape
    sizes = np.array([batch, channels, filters, height, width, kernel], np.int64)
    outputs = [np.empty_like(inputs["input"]), np.empty_like(inputs["weight"]), np.empty(filters, np.float32)]

    def run() -> Sequence[Any]:
        yardsticks.kiln_conv2d_backward_loops(sizes.ctypes, *(x.ctypes for x in [*inputs.values(), *outputs]))
        return outputs

    return in_process(LOOPS, workload, run)
