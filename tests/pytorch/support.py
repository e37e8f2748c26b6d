"""Running ir-eval on tensors, and holding its results against PyTorch's."""

import os
import subprocess
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

IR_EVAL = Path(os.environ.get("KILN_IR_EVAL", Path(__file__).parents[2] / "build/bin/ir-eval"))
FLOATS = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}


def ir_eval(*arguments, status=0):
    """A back end that is absent is a failure like any other."""
    command = [str(IR_EVAL), *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert process.returncode == status, f"{' '.join(command)}\n{process.stdout}{process.stderr}"


def save(tensors, path):
    save_file({name: tensor.detach().contiguous() for name, tensor in tensors.items()}, path)
    return path


def as_flags(attributes):
    return [f"{name}={value}".replace(" ", "").lower() for name, value in attributes.items()]


def normal(dtype, **shapes):
    return {name: torch.randn(shape, dtype=torch.float64).to(FLOATS[dtype]) for name, shape in shapes.items()}


def widened(tensors):
    """PyTorch works in f64 on the same rounded inputs, so that all the error is kiln's."""
    return [tensor.double().requires_grad_() for tensor in tensors.values()]


def assert_close(name, actual, exact, dtype):
    """Allows one rounding to the result's type, and a sum's rounding errors in the type computed in."""
    assert (actual.dtype, actual.shape) == (dtype, exact.shape), name
    finite = exact.detach().nan_to_num(0, 0, 0)
    largest = finite.abs().max().item() if finite.numel() else 0
    noise = 64 * torch.finfo(torch.promote_types(dtype, torch.float32)).eps * largest
    info = torch.finfo(dtype)
    torch.testing.assert_close(
        actual.double(),
        exact.detach(),
        rtol=info.eps,
        atol=noise + info.tiny * info.eps,
        equal_nan=True,
        msg=lambda text: f"{name}: {text}",
    )


class Kiln:
    """The ops, on one back end."""

    def __init__(self, backend, folder):
        self.backend = backend
        self.folder = folder

    def run(self, op, inputs, **attributes):
        given, results = save(inputs, self.folder / "in.safetensors"), self.folder / "out.safetensors"
        ir_eval(op, *as_flags(attributes), "--backend", self.backend, "--inputs", given, "-o", results)
        return load_file(results)

    def check(self, op, inputs, expected, **attributes):
        """For an op whose outputs have the type of its first input."""
        outputs = self.run(op, inputs, **attributes)
        assert outputs.keys() == expected.keys()
        for name, exact in expected.items():
            assert_close(f"{op}: {name}", outputs[name], exact, next(iter(inputs.values())).dtype)

    def check_with_backward(self, op, function, inputs, gradients, **attributes):
        """`gradients` names the backward op's outputs, which belong to the first inputs in order."""
        leaves = widened(inputs)
        out = function(*leaves)
        self.check(op, inputs, {"out": out}, **attributes)
        grad_out = torch.randn(out.shape).to(next(iter(inputs.values())).dtype)
        exact = torch.autograd.grad(out, leaves[: len(gradients)], grad_out.double())
        expected = dict(zip(gradients, exact, strict=True))
        self.check(f"{op}_backward", {**inputs, "grad_out": grad_out}, expected, **attributes)
