"""The reference evaluator."""

from collections.abc import Sequence
from dataclasses import dataclass

from . import _native
from ._error import Error
from ._op import op
from ._program import Program
from ._tensor import Tensor, by_name, to_native


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions:
    """They stand apart from the arguments, whose names are the program's to choose."""

    threads: int = 0  # 0 means every core.
    max_steps: int = 10_000_000  # Loop iterations allowed to one invocation.
    trap_nan: bool = False  # Stops where a NaN or infinity is first made from finite values.
    keep: Sequence[str] = ()  # Scratch buffers to return beside the results.


def evaluate(
    program: Program | str, options: EvaluateOptions | None = None, /, **values: object
) -> dict[str, Tensor]:
    """Runs a program with every check on, and raises its first fault. No argument is changed.

    In place of a program it takes an op's id, with that op's attributes among the values.
    """
    if isinstance(program, str):
        inputs = dict(_native.describe_op(program)[1])
        program = op(program, **values)
        values = {name: value for name, value in values.items() if name in inputs and value is not None}
    options = options or EvaluateOptions()
    if not isinstance(options, EvaluateOptions):
        raise Error("usage", "a value is given without its name", "write `evaluate(program, x=x)`.")
    built = program._for_reference
    arguments = built.arguments(values, lambda value, dtype, _: to_native(value, None, dtype))
    settings = options.threads, options.max_steps, options.trap_nan, options.keep
    return by_name(built.program.evaluate(arguments, *settings), None)
