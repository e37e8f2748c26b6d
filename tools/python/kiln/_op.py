"""The library's ops, and programs that are added to them."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from . import _native
from ._dlpack import foreign, is_numbers, to_number
from ._error import Error, naming
from ._program import Kept, Program, ToTensor
from ._tensor import Tensor, to_native


@dataclass(frozen=True)
class OpInfo:
    """The names that an op takes and gives."""

    summary: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: tuple[str, ...]


def ops() -> dict[str, OpInfo]:
    """Every op of the library, by its id."""
    described = {each: _native.describe_op(each) for each in _native.op_ids()}
    return {
        each: OpInfo(summary, tuple(dict(inputs)), tuple(outputs), tuple(attributes))
        for each, (summary, inputs, outputs, attributes) in described.items()
    }


@dataclass(frozen=True)
class Input:
    """All of a tensor that goes into a program."""

    spec: _native.TensorSpec
    is_strided: bool


def input_of(value: object, list_type: str) -> Input:
    """A string is a type, such as "f32[rows,1024]"."""
    if isinstance(value, str):
        return Input(_native.TensorSpec(value, False), False)
    tensor: _native.Tensor | _native.Foreign
    if isinstance(value, Tensor) or is_numbers(value):
        tensor = to_native(value, None, list_type)
    else:
        tensor = foreign(value, None)
    is_strided, dense = False, 1
    for size, stride in zip(tensor.shape[::-1], tensor.strides[::-1], strict=True):
        is_strided |= size > 1 and stride != dense and 0 not in tensor.shape
        dense *= size
    return Input(_native.TensorSpec(f"{tensor.dtype}{tensor.shape}", is_strided), is_strided)


def attribute_of(value: Any) -> object:
    """In a form that the extension takes."""
    if isinstance(value, str):
        return value
    if not isinstance(value, list | tuple):
        return to_number(value)
    integers = [to_number(each) for each in value]
    if all(isinstance(n, int) and n < 2**63 for n in integers):
        return integers
    raise Error("type-mismatch", f"{value!r} is not a list of integers", "leave out what is not one.")


class Applied:
    """An op on given inputs, tiled for one target."""

    def __init__(
        self,
        op_id: str,
        inputs: Mapping[str, Input],
        attributes: Mapping[str, object],
        target: _native.Target,
        tuning: _native.Tuning,
        constant: Sequence[str] = (),
    ) -> None:
        self.inputs = inputs
        self.built = _native.OpProgram(
            op_id, {name: x.spec for name, x in inputs.items()}, attributes, target, tuning, constant
        )
        self.program = self.built.program
        self._again = partial(Applied, op_id, inputs, attributes, target, tuning)

    def with_constants(self, names: Sequence[str]) -> "Applied":
        return self._again(names)

    def arguments(
        self, values: Mapping[str, object], to_tensor: ToTensor, kept: Kept | None = None, /
    ) -> _native.Arguments:
        converted = {} if kept is None else kept
        for name, value in values.items():
            given = self.inputs.get(name)
            with naming(name):
                if given is None:
                    converted[name] = _native.TensorSpec("f32[]", False)  # The op refuses the name.
                elif isinstance(value, str):
                    converted[name] = _native.TensorSpec(value, False)
                else:
                    converted[name] = to_tensor(value, given.spec.dtype, not given.is_strided)
        return self.built.arguments(converted)


def op(op_id: str, /, **values: object) -> Program:
    """An op for these inputs and attributes. Only the inputs' types and shapes go into it.

    An input is a tensor, or a type such as "f32[rows,1024]", in which a name is a size given at launch.
    With `invariant=True` it adds in one order, for the same bits with any batch, processor or CUDA card.
    """
    _, known_inputs, _, known_attributes = _native.describe_op(op_id)
    list_types = dict(known_inputs)
    is_taken = "invariant" in (*list_types, *known_attributes)  # By a program that was added as an op.
    invariant = False if is_taken else values.pop("invariant", False)
    if not isinstance(invariant, bool):
        raise Error("type-mismatch", f"`invariant` is {invariant!r}, not a bool", "give True or False.")
    inputs, attributes = {}, {}
    for name, value in values.items():
        if name not in list_types and name not in known_attributes:
            known = [*list_types, *known_attributes]
            choices = ", ".join(difflib.get_close_matches(name, known, n=1) or known)
            raise Error("unknown-name", f"op `{op_id}` has no input or attribute `{name}`", f"use {choices}.")
        with naming(name):
            if value is not None and name in list_types:
                inputs[name] = input_of(value, list_types[name])
            elif value is not None:
                attributes[name] = attribute_of(value)
    if any(each.spec.dtype == "f64" for each in inputs.values()):  # Then plain numbers keep all their digits.
        for name in inputs:
            if list_types[name] == "f32" and is_numbers(values[name]):
                inputs[name] = input_of(values[name], "f64")
    apply = partial(Applied, op_id, inputs, attributes)
    if not invariant:
        return Program(apply)
    return Program(lambda target, tuning: apply(_native.Target.named(f"{target},+invariant", ""), tuning))


def add_op(
    program: Program, fixtures: Sequence[tuple[Mapping[str, object], Mapping[str, object]]] = ()
) -> None:
    """Makes the program an op under its name, and its gradient the op NAME_backward.

    A fixture is a pair: inputs and attributes, and the expected outputs. If one fails, nothing is added.
    """
    prefixes = ("", "new_", "grad_", "grad_new_")
    types = {prefix + buffer.name: buffer.dtype for prefix in prefixes[::-1] for buffer in program.buffers}

    def tensors(values: Mapping[str, object]) -> dict[str, _native.Tensor]:
        return {name: to_native(value, None, types.get(name, "f32")) for name, value in values.items()}

    cases: list[tuple[Mapping[str, Any], ...]] = [
        (
            tensors({name: x for name, x in values.items() if name in types}),
            {name: attribute_of(x) for name, x in values.items() if name not in types},
            tensors(expected),
        )
        for values, expected in fixtures
    ]
    _native.add_op(program._for_reference.program, cases)
