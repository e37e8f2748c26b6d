"""Builds and calls cuda_peer.cu."""

import ctypes
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .contenders import BenchmarkError, Contender
from .workload import Tensors

SOURCE = Path(__file__).with_suffix(".cu")


class UnavailableError(BenchmarkError):
    """This machine lacks the card or the toolkit."""


class HostArray(ctypes.Structure):
    """Its namesake in the source."""

    _fields_ = (("data", ctypes.c_void_p), ("shape", ctypes.c_int * 4))


def build(library: Path) -> None:
    """For the card in this machine."""
    nvcc = shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")
    fix = "Fix: install the CUDA toolkit and cuDNN, and put nvcc on PATH."
    if not nvcc:
        raise UnavailableError(f"there is no nvcc to build the peer with\n{fix}")
    libraries = Path(nvcc).resolve().parent.parent / "lib64"
    command = [
        *(nvcc, str(SOURCE), "-o", str(library), "-std=c++17", "-O2", "-arch=native", "-shared"),
        *(
            "-Xcompiler=-fPIC,-Wno-deprecated-declarations",
            "-lcublas",
            "-lcudnn",
            f"-Xlinker=-rpath={libraries}",
        ),
    ]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        raise UnavailableError(f"nvcc could not build the peer:\n{process.stderr}{fix}")


class Peer:
    """The library, loaded."""

    def __init__(self, library: Path) -> None:
        """Forbids TF32 to cuBLAS and cuDNN, whatever their settings."""
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        try:
            self._run = ctypes.CDLL(library).kiln_cuda_peer
        except OSError as error:
            fix = "Fix: put the folders of cuBLAS and cuDNN on LD_LIBRARY_PATH."
            raise UnavailableError(f"the peer does not load: {error}\n{fix}") from error
        self._run.restype = ctypes.c_char_p

    def contender(self, name: str, op: str, inputs: Sequence[NDArray[Any]], like: Tensors) -> Contender:
        """Its outputs have the names and shapes of `like`."""
        outputs = {key: np.full(tensor.shape, np.nan, np.float32) for key, tensor in like.items()}
        arrays = [*(np.ascontiguousarray(x, np.float32) for x in inputs), *outputs.values()]

        def run(ms: ctypes.c_float | None) -> float:
            described = (HostArray * len(arrays))(
                *(HostArray(x.ctypes.data, (1,) * (4 - x.ndim) + x.shape) for x in arrays)
            )
            timer = None if ms is None else ctypes.byref(ms)
            if problem := self._run(op.encode(), described, len(inputs), len(arrays), timer):
                raise BenchmarkError(f"{name} failed on {op}: {problem.decode()}")
            return 0 if ms is None else ms.value

        run(None)
        return Contender(name, outputs, lambda: run(ctypes.c_float()))
