"""Kiln's ops as functions of NumPy arrays, through ir-eval."""

import os
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors
from safetensors.numpy import save_file

# It would otherwise keep compiled code in the user's home.
os.environ["KILN_CACHE_DIR"] = ""
IR_EVAL = Path(os.environ.get("KILN_IR_EVAL", Path(__file__).parents[2] / "build/bin/ir-eval"))
DTYPES = {"bool": np.dtype(bool), "bf16": np.dtype(ml_dtypes.bfloat16)} | {
    f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}")
    for kind in "iuf"
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("f", 8)
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}


class LeftOutError(Exception):
    """A case that the library has no counterpart for. Only the adapter says so: an error of kiln's fails."""


class Kiln:
    """`kiln.add(lhs=x, rhs=y)` gives `out`. Arrays are inputs, None is left out, the rest are attributes."""

    def __init__(self, backend, folder):
        self.backend = backend
        self.folder = folder
        self.calls = 0

    def outputs(self, op, **arguments):
        given, results = self.folder / "in.safetensors", self.folder / "out.safetensors"
        arrays = {name: np.array(x, order="C") for name, x in arguments.items() if isinstance(x, np.ndarray)}
        save_file(arrays, given)
        attributes = [
            f"{name}={value}".replace(" ", "").lower()
            for name, value in arguments.items()
            if name not in arrays and value is not None
        ]
        command = [IR_EVAL, op, *attributes, "--backend", self.backend, "--inputs", given, "-o", results]
        process = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        assert process.returncode == 0, f"{op} {' '.join(attributes)}\n{process.stderr}"
        self.calls += 1
        return {
            name: np.frombuffer(bytes(x["data"]), DTYPES[x["dtype"].lower()]).reshape(x["shape"])
            for name, x in safetensors.deserialize(results.read_bytes())
        }

    def __getattr__(self, op):
        return lambda **arguments: self.outputs(op, **arguments)["out"]

    def converted(self, x, dtype):
        return x if x.dtype == dtype else self.cast(input=x, dtype=NAMES[dtype])

    def scaled(self, x, factor):
        return x if factor == 1 else self.mul(lhs=x, rhs=np.array(factor, x.dtype))

    def reversed(self, x, axis):
        return self.slice(input=x, axes=axis, step=-1)

    def joined(self, tensors, axis):
        names = ["lhs", "rhs", *(f"rhs{number}" for number in range(2, 8))]
        return self.concat(**dict(zip(names, tensors, strict=False)), axis=axis)
