"""Kiln's tensors, as other libraries take them."""

import importlib
from collections.abc import Iterable
from typing import Any

from . import _native
from ._dlpack import CPU, CUDA, borrow, from_numbers, is_numbers
from ._error import Error

VULKAN = 7


class Tensor:
    """Memory of the host or of a device. Each library's `from_dlpack` shares it, and keeps it alive."""

    __module__ = "kiln"
    __slots__ = ("_device", "_native")

    def __init__(self, native: _native.Tensor, device: _native.Device | None) -> None:
        """Tensors come from kiln's results, and from `Device.zeros` and `Device.upload`."""
        self._native = native
        self._device = device

    @property
    def dtype(self) -> str:
        """As `.kir` text names it: "f32"."""
        return self._native.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return tuple(self._native.shape)

    @property
    def device(self) -> str:
        """Where it lies: "cpu", "vulkan" or "cuda"."""
        return self._native.device

    def to_host(self) -> "Tensor":
        """A dense copy on the host. It waits for the device, and raises a fault that a launch has met."""
        return Tensor(self._native.to_host(), None)

    def copy_from(self, source: object, /) -> None:
        """Overwrites the elements with those of a tensor of this type and shape, or of a nested list."""
        self._native.copy_from(to_native(source, self._device, self.dtype))

    def __repr__(self) -> str:
        return f"<kiln.Tensor {self.dtype}{list(self.shape)} on {self.device}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        if queue := self._native.queue:
            return CUDA, queue[0]
        return (CPU if self.device == "cpu" else VULKAN), 0

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        tensor, here = self._native, self.__dlpack_device__()
        wanted = here if dl_device is None else tuple(dl_device)
        if wanted == (CPU, 0) and wanted != here and copy is not False:
            tensor = tensor.to_host()
        elif wanted != here or self.device == "vulkan":
            raise BufferError(f"a tensor on {self.device} cannot be shared so\nFix: copy it with `to_host`.")
        elif copy:
            tensor = tensor.clone()
        # Work on the tensor's own stream is in order already, and -1 asks for no order.
        if tensor.queue is None or (stream or 1) not in (tensor.queue[1], -1):
            tensor.wait()
        return tensor.lend(False).__dlpack__(max_version=max_version)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        numpy = importlib.import_module("numpy")
        if self.device != "cpu" and copy is False:
            raise ValueError(f"NumPy cannot share a tensor on {self.device}\nFix: allow a copy.")
        tensor = self._native if self.device == "cpu" else self._native.to_host()
        tensor.wait()
        array = numpy.asarray(tensor.lend(self.dtype == "bf16"))
        if self.dtype == "bf16":
            try:
                array = array.view(importlib.import_module("ml_dtypes").bfloat16)
            except ImportError:
                fix = "install ml_dtypes, or use `torch.from_dlpack`."
                raise Error("unsupported", "NumPy has no bf16", fix) from None
        return array.astype(dtype or array.dtype, copy=bool(copy))


def to_native(
    value: object, device: _native.Device | None, dtype: str, *, in_place: bool = False
) -> _native.Tensor:
    """Any tensor where it lies. Numbers become a host tensor of `dtype`."""
    if isinstance(value, Tensor):
        return value._native
    return from_numbers(value, dtype) if is_numbers(value) else borrow(value, device, in_place=in_place)


def by_name(
    results: Iterable[tuple[str, _native.Tensor]], device: _native.Device | None
) -> dict[str, Tensor]:
    """A program's results."""
    return {name: Tensor(tensor, device) for name, tensor in results}
