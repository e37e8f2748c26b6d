"""Checks kiln's programs on the reference evaluator, and runs them on any device, on DLPack tensors."""

from . import _native
from ._device import Device, Executable, Launch
from ._error import Error
from ._op import OpInfo, add_op, op, ops
from ._program import BufferInfo, ParamInfo, Program, gradient, parse, read_kir
from ._reference import EvaluateOptions, evaluate
from ._reports import MemoryAccess, MemoryReport, MemoryReportOptions, Profile, ProfileStep, memory_report
from ._tensor import Tensor

__all__ = [
    "BufferInfo",
    "Device",
    "Error",
    "EvaluateOptions",
    "Executable",
    "Launch",
    "MemoryAccess",
    "MemoryReport",
    "MemoryReportOptions",
    "OpInfo",
    "ParamInfo",
    "Profile",
    "ProfileStep",
    "Program",
    "Tensor",
    "add_op",
    "evaluate",
    "gradient",
    "memory_report",
    "op",
    "ops",
    "parse",
    "read_kir",
]
__version__: str = _native.version
