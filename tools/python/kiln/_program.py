"""Programs: reading, showing and exporting them."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, overload

from . import _native
from ._dlpack import to_number
from ._error import naming

# From a value, the type that it takes if it has none, and whether it must be dense.
ToTensor = Callable[[object, str, bool], _native.Tensor]
# An op works out its arguments from all of its inputs, so a launch keeps them for `rebind`.
Kept = dict[str, _native.Tensor | _native.TensorSpec]
Numbers = Mapping[str, bool | int | float]
FilePath = str | os.PathLike[str]
Overrides = Mapping[str, bool | int | float | str]


@dataclass(frozen=True)
class ParamInfo:
    """A scalar that is set at launch."""

    name: str
    dtype: str
    default: bool | int | float | None


@dataclass(frozen=True)
class BufferInfo:
    """`access` is "read", "write", "read_write" or "scratch", and each dimension is `.kir` text."""

    name: str
    dtype: str
    access: str
    dims: tuple[str, ...]


class Built(Protocol):
    """A program for one target, and how the caller's values become its arguments."""

    program: _native.Program

    def with_constants(self, names: Sequence[str]) -> "Built": ...
    def arguments(
        self, values: Mapping[str, object], to_tensor: ToTensor, kept: Kept | None = None, /
    ) -> _native.Arguments: ...


class Text:
    """A `.kir` program."""

    def __init__(self, program: _native.Program) -> None:
        self.program = program
        self.declarations = program.declarations()

    def with_constants(self, names: Sequence[str]) -> "Text":
        return Text(self.program.with_constants(names))

    def arguments(
        self, values: Mapping[str, object], to_tensor: ToTensor, _: Kept | None = None, /
    ) -> _native.Arguments:
        converted: dict[str, object] = {}
        for name, value in values.items():
            kind, dtype = self.declarations.get(name, ("unknown", ""))
            with naming(name):
                if kind == "unknown":
                    converted[name] = 0  # Binding refuses the name, and suggests the nearest.
                elif kind == "param" and not getattr(value, "shape", ()):
                    converted[name] = to_number(value)
                else:
                    converted[name] = to_tensor(value, dtype, kind == "buffer")
        return _native.Arguments(converted)


def with_constants(built: Built, names: Sequence[str]) -> Built:
    """A string is one name."""
    return built.with_constants([names] if isinstance(names, str) else list(names)) if names else built


def compile_options(
    fixed: Numbers | None,
    unchecked: bool,
    arch: str,
    line_info: bool,
    exact: bool,
    cache: FilePath | bool = False,
) -> _native.CompileOptions:
    """As `Device.compile` takes them."""
    folder = None if cache is True else os.fsencode(cache or "")
    return _native.CompileOptions(
        {name: to_number(x) for name, x in (fixed or {}).items()}, unchecked, arch, line_info, exact, folder
    )


def read_tuning(path: FilePath | None) -> _native.Tuning:
    """An empty one, for no file."""
    return _native.Tuning() if path is None else _native.Tuning.read(os.fsencode(path))


class Program:
    """A validated, immutable program. One from `op` is tiled for whichever device compiles it."""

    __module__ = "kiln"

    def __init__(self, build: Callable[[_native.Target, _native.Tuning], Built]) -> None:
        """Programs come from `parse`, `read_kir` and `op`."""
        self._build = build
        self._for_reference = build(_native.Target.named("cpu", ""), _native.Tuning())

    @property
    def name(self) -> str:
        """For an op, its id."""
        return self._for_reference.program.name

    @property
    def params(self) -> tuple[ParamInfo, ...]:
        """In the order of their declarations."""
        return tuple(ParamInfo(*param) for param in self._for_reference.program.params())

    @property
    def buffers(self) -> tuple[BufferInfo, ...]:
        """In the order of their declarations."""
        buffers = self._for_reference.program.buffers()
        return tuple(BufferInfo(name, dtype, access, tuple(dims)) for name, dtype, access, dims in buffers)

    @property
    def constants(self) -> tuple[str, ...]:
        """The buffers that it declares `read const`."""
        return tuple(self._for_reference.program.constants())

    @overload
    def dump(  # type: ignore[overload-overlap]
        self,
        format: Literal["spirv"],
        *,
        target: str = "",
        arch: str = "",
        fixed: Numbers | None = None,
        constant: Sequence[str] = (),
        unchecked: bool = False,
        tuning: FilePath | None = None,
        line_info: bool = False,
        exact: bool = False,
    ) -> bytes: ...
    @overload
    def dump(
        self,
        format: str = "ir",
        *,
        target: str = "",
        arch: str = "",
        fixed: Numbers | None = None,
        constant: Sequence[str] = (),
        unchecked: bool = False,
        tuning: FilePath | None = None,
        line_info: bool = False,
        exact: bool = False,
    ) -> str: ...
    def dump(
        self,
        format: str = "ir",
        *,
        target: str = "",
        arch: str = "",
        fixed: Numbers | None = None,
        constant: Sequence[str] = (),
        unchecked: bool = False,
        tuning: FilePath | None = None,
        line_info: bool = False,
        exact: bool = False,
    ) -> str | bytes:
        """What `ir-dump --emit FORMAT` gives. "ir" is `.kir` text, which `parse` reads back."""
        backend = _native.backend_of(format, target)
        built = self._build(_native.Target.named(target or backend, arch), read_tuning(tuning))
        built = with_constants(built, constant)
        options = compile_options(fixed, unchecked, _native.arch_for(backend, target, arch), line_info, exact)
        code = built.program.dump(format, target, options)
        return code if format == "spirv" else code.decode(errors="replace")

    def export(
        self,
        backend: str,
        folder: FilePath,
        *,
        name: str = "",
        target: str = "",
        arch: str = "",
        fixed: Numbers | None = None,
        constant: Sequence[str] = (),
        unchecked: bool = False,
        tuning: FilePath | None = None,
        line_info: bool = False,
        exact: bool = False,
    ) -> None:
        """Writes the code, a C header and a manifest, as `ir-dump --export` does."""
        built = self._build(_native.Target.named(target or backend, arch), read_tuning(tuning))
        built = with_constants(built, constant)
        options = compile_options(fixed, unchecked, _native.arch_for(backend, target, arch), line_info, exact)
        built.program.export(backend, os.fsencode(folder), name, options)

    def __repr__(self) -> str:
        return f"<kiln.Program {self.name}>"


def from_text(program: _native.Program, overrides: Mapping[str, str]) -> Program:
    """The same for every target, but for its tuned consts. `overrides` win over those."""
    text = Text(program)

    def build(target: _native.Target, tuning: _native.Tuning) -> Text:
        constants = tuning.constants(program.name, target)
        return Text(program.with_overrides({**constants, **overrides})) if constants else text

    return Program(build)


def as_kir(overrides: Overrides | None) -> dict[str, str]:
    """Python writes numbers as `.kir` does, but for `True` and `False`."""
    return {name: str(x).lower() if isinstance(x, bool) else str(x) for name, x in (overrides or {}).items()}


def parse(
    text: str, *, file_name: str = "<text>", overrides: Overrides | None = None, allow_imports: bool = False
) -> Program:
    """Reads `.kir` text. `overrides` replaces any `const` or `type`: {"tile": 32, "F": "f16"}.

    With `allow_imports`, `import` reads files, relative to the folder of `file_name`.
    """
    return from_text(
        _native.Program.parse(text, file_name, as_kir(overrides), allow_imports), as_kir(overrides)
    )


def read_kir(path: FilePath, *, overrides: Overrides | None = None) -> Program:
    """`parse` for the text in a file."""
    return from_text(_native.Program.read(os.fsencode(path), as_kir(overrides)), as_kir(overrides))


def gradient(program: Program, *, wrt: Sequence[str] = ()) -> Program:
    """The reverse-mode derivative, for the inputs that `wrt` names, or else for all that are floats.

    It takes the same params and inputs, and `grad_NAME` for each float result. It gives the inputs'.
    """
    names = [wrt] if isinstance(wrt, str) else list(wrt)
    return Program(lambda target, tuning: Text(program._build(target, tuning).program.gradient(names)))
