"""Other libraries' tensors, as kiln takes them. None of those libraries is imported."""

from typing import Any

from . import _native
from ._error import Error

# Values of DLDeviceType.
CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13

MAX_RANK = 64


def is_numbers(value: object) -> bool:
    """Whether it has no type of its own. NumPy's float64 is a float, and has one."""
    return isinstance(value, bool | int | float | list | tuple) and not hasattr(value, "dtype")


def to_number(value: Any) -> bool | int | float:
    """NumPy's scalars and any library's tensors of rank 0 stand for their numbers."""
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(number, float) or (isinstance(number, int) and -(2**63) <= number < 2**64):
        return number
    problem = f"this {type(number).__name__} is not a number of at most 64 bits"
    raise Error("type-mismatch", problem, "give a bool, an int or a float.")


def from_numbers(value: Any, dtype: str) -> _native.Tensor:
    """From one number, or nested lists of them."""
    shape: list[int] = []
    level = [value]
    while any(isinstance(item, list | tuple) for item in level):
        lengths = {len(item) if isinstance(item, list | tuple) else -1 for item in level}
        if len(lengths) > 1 or len(shape) == MAX_RANK:
            raise Error(
                "invalid-argument", "the list is ragged", "give all lists at one depth the same length."
            )
        shape.append(lengths.pop())
        level = [item for items in level for item in items]
    return _native.Tensor.of(dtype, shape, [to_number(item) for item in level])


def expect_copy_allowed(in_place: bool, reason: str) -> None:
    """A launch on a copy would miss the caller's changes."""
    if in_place:
        raise Error(
            "invalid-argument", f"it is {reason}, so it cannot be used in place", "give a plain copy."
        )


def from_numpy(array: Any, in_place: bool) -> _native.Foreign:
    """NumPy has layouts that DLPack or kiln has not, and its bf16 is ml_dtypes', which it will not export."""
    array = array.__array__()
    if not (array.dtype.isnative and array.flags.aligned and min(array.strides, default=0) >= 0):
        expect_copy_allowed(in_place, "reversed, misaligned or of the other byte order")
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    is_bf16 = array.dtype.name == "bfloat16"
    return _native.Foreign(array.view("uint16") if is_bf16 else array, False, is_bf16)


def capsule_of(value: Any, stream: int | None) -> Any:
    """The owner makes `stream` wait for the work that it has queued on the tensor."""
    try:
        try:
            return value.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            return value.__dlpack__(stream=stream)  # As it was before DLPack 1.0.
    except (BufferError, RuntimeError) as error:
        raise Error(
            "type-mismatch", f"it cannot be shared: {error}", "give a dense or strided tensor."
        ) from error


def foreign(value: Any, stream: int | None, *, in_place: bool = False) -> _native.Foreign:
    """`stream` is for a tensor on a card."""
    libraries = {each.__module__.partition(".")[0] for each in type(value).__mro__}
    if "numpy" in libraries and hasattr(value, "flags"):
        return from_numpy(value, in_place)
    if not hasattr(value, "__dlpack__"):
        fix = "give a number, a nested list, or a tensor that has `__dlpack__`."
        raise Error("type-mismatch", f"a {type(value).__name__} is not a tensor", fix)
    if "torch" in libraries:
        expect_copy_allowed(in_place and value.is_neg(), "a negated view")
        value = value.detach().resolve_neg()
    # JAX's arrays never change, but it does not tell DLPack so.
    return _native.Foreign(capsule_of(value, stream), not libraries.isdisjoint({"jax", "jaxlib"}), False)


def card_of(value: Any) -> int | None:
    """The ordinal of the CUDA card that holds it; None for the host."""
    try:
        kind, ordinal = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (CPU, 0)
    except (BufferError, ValueError):  # DLPack has no name for its device.
        kind, ordinal = 0, 0
    if kind not in (CPU, PINNED, CUDA, MANAGED):
        raise Error("device-mismatch", "it is neither on the host nor on a CUDA card", "copy it to the host.")
    return int(ordinal) if kind in (CUDA, MANAGED) else None


def borrow(value: object, device: _native.Device | None, *, in_place: bool) -> _native.Tensor:
    """The same memory. If that is on a card, the card must be `device`'s."""
    card = card_of(value)
    if card is None:
        return foreign(value, None, in_place=in_place).borrow(None)
    queue = _native.queue_of(device) if device else None
    if queue is None or queue[0] != card:
        runner = device.description if device else "the host"
        fix = 'copy it to the host, or run on a `Device("cuda")` of that card.'
        raise Error("device-mismatch", f"it is on CUDA card {card}, but is to be used on {runner}", fix)
    return foreign(value, queue[1], in_place=in_place).borrow(device)
