"""A program as a PyTorch custom op, with its derived gradient. Only this module imports PyTorch."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from ._device import Device, Executable
from ._error import Error
from ._program import Program, compile_options, gradient

__all__ = ["custom_op"]

_DTYPES = {
    "bool": torch.bool,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    **{f"i{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
}


@cache
def _open(device: torch.device, stream: object, threads: int) -> Device:
    if device.type == "cuda":
        return Device("cuda", device=device.index, stream=stream)
    return Device(device.type, threads=threads)


class _Op:
    """The arguments are the inputs, then the params that are no input's dimension."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.inputs = [x for x in program.buffers if x.access in ("read", "read_write")]
        self.outputs = [x for x in program.buffers if x.access in ("write", "read_write")]
        inferred = {dim for x in self.inputs for dim in x.dims}
        self.params = [param for param in program.params if param.name not in inferred]
        self.names = [x.name for x in self.inputs] + [param.name for param in self.params]
        self.executables: dict[tuple[Device, tuple[str, ...]], Executable] = {}

    def signature(self, with_defaults: bool) -> str:
        words = [f"Tensor {x.name}" for x in self.inputs]
        for at, param in enumerate(self.params):
            kind = "bool" if param.dtype == "bool" else "float" if "f" in param.dtype else "int"
            is_optional = with_defaults and all(later.default is not None for later in self.params[at:])
            words.append(f"{kind} {param.name}" + (f"={param.default!r}" if is_optional else ""))
        return ", ".join(words)

    def named(self, arguments: Sequence[Any]) -> dict[str, Any]:
        return {param.name: param.default for param in self.params} | dict(
            zip(self.names, arguments, strict=False)
        )

    def run(self, values: dict[str, Any], wrt: tuple[str, ...], results: Sequence[str]) -> list[torch.Tensor]:
        """The program, or its gradient if `wrt` names anything."""
        place = values[self.names[0]].device
        device = _open(
            place, torch.cuda.current_stream(place) if place.type == "cuda" else None, torch.get_num_threads()
        )
        if (device, wrt) not in self.executables:
            self.executables[device, wrt] = device.compile(
                gradient(self.program, wrt=wrt) if wrt else self.program
            )
        given = {
            name: x.detach().contiguous() if isinstance(x, torch.Tensor) else x for name, x in values.items()
        }
        outputs = self.executables[device, wrt](**given)
        return [from_dlpack(outputs[name]) for name in results]

    def forward(self, *arguments: Any) -> Any:
        results = self.run(self.named(arguments), (), [x.name for x in self.outputs])
        return results[0] if len(results) == 1 else tuple(results)

    def fake_forward(self, *arguments: Any) -> Any:
        values = self.named(arguments)
        sizes = {param.name: values[param.name] for param in self.params}
        known = {param.name for param in self.program.params}
        for x in self.inputs:
            sizes |= dict(zip(x.dims, values[x.name].shape, strict=True))

        def size(name: str, axis: int, dim: str) -> Any:
            if dim in sizes or dim.isdigit():
                return sizes[dim] if dim in sizes else int(dim)
            # A formula needs numbers, which ties a compiled graph to these sizes.
            numbers = {
                key: int(x) if isinstance(x, torch.SymInt) else x for key, x in sizes.items() if key in known
            }
            return self.program._for_reference.program.shapes(
                compile_options(numbers, False, "", False, False)
            )[name][axis]

        results = [
            arguments[0].new_empty(
                [size(x.name, *each) for each in enumerate(x.dims)], dtype=_DTYPES[x.dtype]
            )
            for x in self.outputs
        ]
        return results[0] if len(results) == 1 else tuple(results)

    def backward(
        self, gradients: list[torch.Tensor], wanted: list[bool], *arguments: Any
    ) -> list[torch.Tensor]:
        names = [f"grad_{x.name}" for x in self.outputs if _DTYPES[x.dtype].is_floating_point]
        wrt = tuple(x.name for x, is_wanted in zip(self.inputs, wanted, strict=True) if is_wanted)
        values = self.named(arguments) | dict(zip(names, gradients, strict=True))
        return self.run(values, wrt, [f"grad_{name}" for name in wrt])

    def fake_backward(self, _: list[torch.Tensor], wanted: list[bool], *arguments: Any) -> list[torch.Tensor]:
        return [x.new_empty(x.shape) for x, is_wanted in zip(arguments, wanted, strict=False) if is_wanted]


def custom_op(program: Program, name: str = "") -> Callable[..., Any]:
    """Registers the program as `torch.ops.kiln.NAME`, with autograd, and returns the op.

    It takes the `read` and `read_write` buffers, then each param that is no input's dimension. It returns the
    `write` and `read_write` buffers, as a tuple if there are several, and changes no argument.
    """
    op = _Op(program)
    if not op.inputs or not op.outputs:
        raise Error(
            "invalid-argument",
            f"program {program.name} lacks an input or an output",
            "give it a `read` and a `write` buffer.",
        )
    name = f"kiln::{name or program.name}"
    returns = "Tensor" if len(op.outputs) == 1 else f"({', '.join(['Tensor'] * len(op.outputs))})"
    forward = torch.library.custom_op(
        name, op.forward, mutates_args=(), schema=f"({op.signature(True)}) -> {returns}"
    )
    forward.register_fake(op.fake_forward)
    schema = f"(Tensor[] kiln_gradients, bool[] kiln_wanted, {op.signature(False)}) -> Tensor[]"
    backward = torch.library.custom_op(f"{name}_backward", op.backward, mutates_args=(), schema=schema)
    backward.register_fake(op.fake_backward)

    def save(ctx: Any, inputs: Sequence[Any], output: object) -> None:
        ctx.save_for_backward(*inputs[: len(op.inputs)])
        ctx.params = inputs[len(op.inputs) :]

    def differentiate(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        floats = [
            x for x, each in zip(gradients, op.outputs, strict=True) if _DTYPES[each.dtype].is_floating_point
        ]
        wanted = list(ctx.needs_input_grad[: len(op.inputs)])
        results = iter(backward(floats, wanted, *ctx.saved_tensors, *ctx.params))
        return tuple(next(results) if is_wanted else None for is_wanted in wanted + [False] * len(op.params))

    forward.register_autograd(differentiate, setup_context=save)
    return forward
