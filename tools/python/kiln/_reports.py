"""How a program uses memory, and where its time goes."""

from dataclasses import dataclass, field

from . import _native
from ._program import Program
from ._tensor import to_native


@dataclass(frozen=True)
class MemoryAccess:
    """One access in the source. A request is what a warp of 32 neighbouring invocations makes of it."""

    kernel: str
    file: str
    line: int
    array: str
    kind: str  # "load", "store" or "atomic".
    requests: float
    bytes: float
    active_lanes: float
    sectors_per_request: float | None  # For a buffer.
    bank_conflict_ways: float | None  # For a shared array.
    wasted: float
    fix: str


@dataclass(frozen=True)
class MemoryReport:
    """The most wasteful access is first. `str` gives the report of `ir-eval --memory-report`."""

    accesses: tuple[MemoryAccess, ...]
    buffer_bytes: float
    sector_bytes: float
    shared_bytes: float
    flops: float
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True, kw_only=True)
class MemoryReportOptions:
    """They stand apart from the arguments, whose names are the program's to choose."""

    target: str = "cuda"  # What an op is tiled for.
    joined: bool = False  # Counts the code compiled for that target, in place of the source.
    sample: int = 0  # Runs only so many workgroups of each kernel; 0 means all.


def memory_report(
    program: Program, options: MemoryReportOptions | None = None, /, **values: object
) -> MemoryReport:
    """How the program would use a GPU's memory, from a run on the reference evaluator."""
    options = options or MemoryReportOptions()
    target = _native.Target.named(options.target, "")
    built = program._build(target, _native.Tuning())
    arguments = built.arguments(values, lambda value, dtype, _: to_native(value, None, dtype))
    accesses, *rest = built.program.memory_report(
        arguments, target if options.joined else None, options.sample
    )
    return MemoryReport(tuple(MemoryAccess(*each) for each in accesses), *rest)


@dataclass(frozen=True)
class ProfileStep:
    """A kernel, or the fill of a buffer, with `count` repeats added up."""

    kernel: str
    ops: tuple[str, ...]
    file: str
    line: int
    count: int
    ms: float
    bytes: float
    flops: float | None  # None where data decides how long a loop is.


class Profile:
    """Where the time of a run went. `str` gives a table, the slowest step first."""

    __module__ = "kiln"

    def __init__(self, native: _native.Profile) -> None:
        """Profiles come from `Launch.profile`."""
        self._native = native

    @property
    def steps(self) -> tuple[ProfileStep, ...]:
        """In the order in which they first run."""
        return tuple(ProfileStep(*step) for step in self._native.steps())

    def to_trace(self) -> str:
        """JSON that Perfetto opens."""
        return self._native.to_trace()

    def __str__(self) -> str:
        return self._native.to_text()
