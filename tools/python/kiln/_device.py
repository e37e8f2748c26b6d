"""Devices, and what is compiled for them."""

import builtins
from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from ._dlpack import card_of, is_numbers
from ._error import Error, naming
from ._program import Built, FilePath, Kept, Numbers, Program, compile_options, read_tuning, with_constants
from ._reports import Profile
from ._tensor import Tensor, by_name, to_native


class Launch:
    """A compiled program with all its arguments in place, which it keeps alive."""

    __module__ = "kiln"

    def __init__(self, native: _native.Launch, executable: "Executable", kept: Kept) -> None:
        """Launches come from `Executable.bind`."""
        self._native = native
        self._executable = executable
        self._device = executable._device._native
        self._kept = kept

    @property
    def outputs(self) -> dict[str, Tensor]:
        """The `write` and `read_write` buffers, on the device."""
        return by_name(self._native.outputs(), self._device)

    @property
    def constant_bytes(self) -> int:
        """The memory that holds what was computed from constant buffers, which other launches may share."""
        return self._native.constant_bytes()

    def rebind(self, scratch: object = None, /, **changes: object) -> None:
        """Replaces the arguments of these names, and the scratch memory if any is given. It keeps the rest.

        Take the results from `outputs` again. If it raises, the launch is as it was.
        """
        kept = dict(self._kept)
        arguments, block = self._executable._in_place(changes, scratch, kept)
        arguments.remove([name for name in kept if name not in changes])  # A constant would be packed again.
        self._native.rebind(arguments, block)
        self._kept = kept

    def start(self) -> None:
        """Queues one run, behind the device's earlier ones."""
        self._native.start()

    def wait(self) -> None:
        """Waits for the device, and raises the first fault since the last wait."""
        self._native.wait()

    def cancel(self) -> None:
        """On the CPU, ends the run that another thread is in. The next `wait` raises `interrupted`."""
        self._native.cancel()

    def time_ms(self) -> float:
        """Runs once, and returns the milliseconds that it took. A GPU's own clock measures them."""
        return self._native.time_ms()

    def profile(self, runs: int = 1) -> Profile:
        """Runs so many times, and gives each step's median time by the device's clock."""
        return Profile(self._native.profile(runs))


class Executable:
    """A program compiled for one device."""

    __module__ = "kiln"

    def __init__(self, native: _native.Executable, built: Built, device: "Device") -> None:
        """Executables come from `Device.compile`."""
        self._native = native
        self._built = built
        self._device = device

    def __call__(self, /, **values: object) -> dict[str, Tensor]:
        """Runs once, waits, and changes no argument. If any of those is on the GPU, so are the results."""
        on_gpu = self._device.name != "cpu" and any(is_on_gpu(*each) for each in values.items())
        results = self._native.run(self._arguments(values, on_gpu, in_place=False), on_gpu)
        return by_name(results, self._device._native)

    def bind(self, scratch: object = None, /, **values: object) -> Launch:
        """Prepares runs in place, on tensors of this device. A missing `write` buffer is allocated.

        So is the scratch memory, unless the first argument is a tensor of `scratch_bytes` or more to use.
        """
        kept: Kept = {}
        return Launch(self._native.bind(*self._in_place(values, scratch, kept)), self, kept)

    def scratch_bytes(self, /, **values: object) -> int:
        """The scratch memory that `bind` needs for these arguments. For `.kir` text, its params will do."""
        device = self._device._native
        return self._native.scratch_bytes(
            self._built.arguments(values, lambda value, dtype, _: to_native(value, device, dtype))
        )

    def _in_place(
        self, values: Mapping[str, object], scratch: object, kept: Kept
    ) -> tuple[_native.Arguments, _native.Tensor | None]:
        if isinstance(scratch, Mapping) or (scratch is not None and is_numbers(scratch)):
            fix = "give each argument by name, as in `x=x` or `**tensors`."
            raise Error("usage", "only a tensor of scratch memory is given without a name", fix)
        with naming("scratch"):
            block = None if scratch is None else to_native(scratch, self._device._native, "u8", in_place=True)
        return self._arguments(values, self._device.name != "cpu", in_place=True, kept=kept), block

    def _arguments(
        self, values: Mapping[str, object], on_gpu: bool, *, in_place: bool, kept: Kept | None = None
    ) -> _native.Arguments:
        device = self._device._native

        def to_tensor(value: object, dtype: str, must_be_dense: bool) -> _native.Tensor:
            tensor = to_native(value, device, dtype, in_place=in_place)
            if on_gpu and is_numbers(value):
                return device.upload(tensor)
            if must_be_dense and not in_place and tensor.device != "cpu" and not tensor.is_contiguous:
                return self._device._gather(tensor)
            return tensor

        return self._built.arguments(values, to_tensor, kept)


def is_on_gpu(name: str, value: object) -> bool:
    """Of any argument."""
    with naming(name):
        return value.device != "cpu" if isinstance(value, Tensor) else card_of(value) is not None


def handle_of(stream: Any) -> int:
    """A stream's `cudaStream_t`."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", stream)
    if isinstance(handle, int) and 0 <= handle < 2**64:
        return handle
    raise Error(
        "type-mismatch", f"{stream!r} is not a CUDA stream", "give a `torch.cuda.Stream`, or a handle."
    )


class Device:
    """Something that runs programs. It stays open as long as anything on it lives."""

    __module__ = "kiln"

    def __init__(
        self, backend: str, *, device: int | str = "", threads: int = 0, cpu: str = "", stream: object = None
    ) -> None:
        """Opens "cpu", "vulkan" or "cuda".

        `device` is a position in `Device.list`, or part of a name there. `threads` and `cpu` are for the CPU.
        CUDA queues its work on `stream`; without one, on the default stream, as PyTorch does.
        """
        if backend == "cuda":
            stream = 0 if stream is None else stream
            self._native = _native.Device.adopt(handle_of(stream), stream, str(device), cpu)
        elif stream is None:
            self._native = _native.Device.open(backend, threads, str(device), cpu)
        else:
            raise Error(
                "invalid-argument", f"the `{backend}` back end has no streams", "leave the stream out."
            )
        self._gathers: dict[tuple[str, int], tuple[_native.OpProgram, _native.Executable]] = {}

    @staticmethod
    def list(backend: str) -> builtins.list[str]:
        """The description of each device of a back end, the default first. It is empty if there is none."""
        return _native.Device.list(backend)

    @property
    def name(self) -> str:
        """The back end's."""
        return self._native.name

    @property
    def description(self) -> str:
        """The hardware or driver, in words."""
        return self._native.description

    @property
    def max_buffer_bytes(self) -> int:
        """The largest buffer that a kernel can use."""
        return self._native.max_buffer_bytes

    @property
    def target(self) -> str:
        """What it has, as the text that `Program.dump` and `Program.export` take on any machine."""
        return str(self._native.target)

    def zeros(self, dtype: str, shape: Sequence[int]) -> Tensor:
        """A dense tensor on this device."""
        return Tensor(_native.Tensor.zeros(self._native, dtype, shape), self._native)

    def upload(self, tensor: object, /) -> Tensor:
        """A dense copy on this device. Bare numbers become f32."""
        return Tensor(self._native.upload(to_native(tensor, self._native, "f32")), self._native)

    def compile(
        self,
        program: Program,
        *,
        fixed: Numbers | None = None,
        constant: Sequence[str] = (),
        unchecked: bool = False,
        arch: str = "",
        tuning: FilePath | None = None,
        line_info: bool = False,
        exact: bool = False,
        cache: FilePath | bool = False,
    ) -> Executable:
        """`fixed` has params to compile in, `unchecked` omits the checks, and `arch` names a processor.

        `constant` names inputs that will not change, so that what depends only on them runs once.
        `tuning` is a file from `ir-eval --tune`, and `line_info` keeps source lines for debuggers.
        `exact` keeps the reference's bits by not using matrix units. `cache` is a folder that keeps compiled
        code for later processes, or True for that of the tools.
        """
        built = program._build(self._native.target, read_tuning(tuning))
        built = with_constants(built, constant)
        return Executable(
            self._native.compile(
                built.program, compile_options(fixed, unchecked, arch, line_info, exact, cache)
            ),
            built,
            self,
        )

    def __repr__(self) -> str:
        return f"<kiln.Device {self.name}: {self.description}>"

    def _gather(self, tensor: _native.Tensor) -> _native.Tensor:
        """A dense copy of a strided tensor, which does not leave the GPU as one from `upload` would."""
        axes = range(len(tensor.shape))
        key = tensor.dtype, len(axes)
        if key not in self._gathers:
            spec = _native.TensorSpec(f"{tensor.dtype}[{','.join(f'n{axis}' for axis in axes)}]", True)
            built = _native.OpProgram(
                "transpose", {"input": spec}, {"axes": [*axes]}, self._native.target, _native.Tuning(), ()
            )
            self._gathers[key] = (
                built,
                self._native.compile(built.program, compile_options(None, False, "", False, False)),
            )
        built, executable = self._gathers[key]
        return executable.run(built.arguments({"input": tensor}), True)[0][1]
