"""The ways of running a workload. Making a contender compiles it and runs it once."""

import ctypes
import json
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from torch._inductor.cpu_vec_isa import pick_vec_isa

from .machine import CORES
from .timing import median_ms
from .workloads import Tensors, Workload

KILN = "kiln"
PEERS = ("PyTorch", "torch.compile", "jax.jit")
SERIAL = "kiln, `algorithm=serial`"
LOOPS = "C++ loop nest at -O2, one thread"


class BenchmarkError(Exception):
    """A contender failed, or gave other results than the rest."""


@dataclass(frozen=True)
class Contender:
    """Several may share a name, which then stands for the fastest of them."""

    name: str
    outputs: Tensors
    time_ms: Callable[[], float]


def in_process(name: str, workload: Workload, run: Callable[[], Sequence[Any]]) -> Contender:
    """A contender that Python calls and times."""
    outputs = dict(zip(workload.outputs, map(np.array, map(np.asarray, run())), strict=True))
    return Contender(name, outputs, lambda: median_ms(run))


def peers(workload: Workload, inputs: Tensors) -> list[Contender]:
    """Every form, on every peer. PyTorch's first form comes first."""
    if not pick_vec_isa():
        raise BenchmarkError("torch.compile cannot build vector code here, so its times would flatter kiln")
    torch.set_num_threads(CORES)
    torch.compiler.reset()
    # Copies, so that each library has the alignment that it prefers.
    tensors = [torch.tensor(array) for array in inputs.values()]
    arrays = [jax.numpy.array(array) for array in inputs.values()]

    def with_torch(name: str, form: Callable[..., Any]) -> Contender:
        return in_process(name, workload, lambda: form(*tensors))

    def with_jax(name: str, form: Callable[..., Any]) -> Contender:
        return in_process(name, workload, lambda: [out.block_until_ready() for out in form(*arrays)])

    eager, compiled, jitted = PEERS
    return [
        *(with_torch(eager, form) for form in workload.torch_forms),
        *(with_torch(compiled, torch.compile(form, dynamic=False)) for form in workload.torch_forms),
        *(with_jax(jitted, jax.jit(form)) for form in workload.jax_forms),
    ]


def kiln(name: str, command: Sequence[str], inputs: Tensors, folder: Path) -> Contender:
    """`command` is ir-eval with the op and its attributes. Bounds checks and asserts stay on."""
    given, results = folder / "inputs.safetensors", folder / "outputs.safetensors"
    save_file(inputs, given)
    full = [*command, "--backend", "cpu", "--inputs", str(given), "-o", str(results), "--json"]

    def run(*flags: str) -> float:
        process = subprocess.run([*full, *flags], capture_output=True, text=True, check=False)
        if process.returncode != 0:
            raise BenchmarkError(f"{' '.join(command)} failed:\n{process.stdout}{process.stderr}")
        return float(json.loads(process.stdout)["run_ms"])

    run()
    return Contender(name, load_file(results), lambda: run("--bench"))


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
