"""Running the tools on tensors."""

import os
import subprocess
from pathlib import Path

import torch
from safetensors.torch import save_file

IR_EVAL = Path(os.environ.get("KILN_IR_EVAL", Path(__file__).parents[2] / "build/bin/ir-eval"))
FLOATS = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
# Those that PyTorch can compute with.
INTEGERS = {"i8": torch.int8, "u8": torch.uint8, "i16": torch.int16, "i32": torch.int32, "i64": torch.int64}
DTYPES = FLOATS | INTEGERS | {"bool": torch.bool}


def run(*arguments, status=0):
    """A back end that is absent is a failure like any other. A `status` of None allows any."""
    command = list(map(str, arguments))
    process = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert status in (None, process.returncode), f"{' '.join(command)}\n{process.stdout}{process.stderr}"
    return process


def ir_eval(*arguments, status=0):
    run(IR_EVAL, *arguments, status=status)


def save(tensors, path):
    save_file({name: tensor.detach().clone().contiguous() for name, tensor in tensors.items()}, path)
    return path


def as_flags(attributes):
    """An attribute that is None is left to its default."""
    values = {name: list(value) if isinstance(value, tuple) else value for name, value in attributes.items()}
    return [f"{name}={value}".replace(" ", "").lower() for name, value in values.items() if value is not None]
