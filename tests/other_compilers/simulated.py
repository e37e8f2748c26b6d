"""Runs PTX on the simulator, through the driver's API and with nothing of kiln's."""

import ctypes
import os
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

LIBRARY = os.environ.get("KILN_SIMULATOR", Path(__file__).parents[2] / "build/tests/simulator/libcuda.so.1")
MAX_DYNAMIC_SHARED_BYTES = 8

os.environ["KILN_SIMULATED_INEXACT"] = "1"
os.environ.pop("CUDA_VISIBLE_DEVICES", None)
driver = ctypes.CDLL(str(LIBRARY))

Array = NDArray[Any]


class DriverError(Exception):
    """What the simulator said."""


def call(name: str, *arguments: Any) -> None:
    if status := driver[name](*arguments):
        words = c_char_p()
        driver.cuGetErrorString(status, byref(words))
        raise DriverError(f"{name}: {(words.value or b'').decode()}")


def run(
    ptx: str,
    entry: str,
    arguments: list[Array | int | float],
    *,
    grid: tuple[int, int] = (1, 1),
    threads: int = 128,
    shared_bytes: int = 0,
    sm: int = 80,
) -> None:
    """Arrays must be dense, and are updated in place."""
    os.environ["KILN_SIMULATED_CARDS"] = str(sm)
    device, context, module, function = c_int(), c_void_p(), c_void_p(), c_void_p()
    with ExitStack() as stack:
        call("cuInit", 0)
        call("cuDeviceGet", byref(device), 0)
        call("cuDevicePrimaryCtxRetain", byref(context), device)
        stack.callback(call, "cuDevicePrimaryCtxRelease_v2", device)
        call("cuCtxPushCurrent_v2", context)
        stack.callback(call, "cuCtxPopCurrent_v2", byref(context))
        call("cuModuleLoadDataEx", byref(module), ptx.encode(), 0, None, None)
        stack.callback(call, "cuModuleUnload", module)
        call("cuModuleGetFunction", byref(function), module, entry.encode())
        call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_BYTES, shared_bytes)
        values: list[Any] = []
        for argument in arguments:
            values.append(c_float(argument) if isinstance(argument, float) else c_uint64())
            if isinstance(argument, int):
                values[-1].value = argument
            elif isinstance(argument, np.ndarray):
                assert argument.flags.c_contiguous
                size = c_size_t(argument.nbytes)
                call("cuMemAlloc_v2", byref(values[-1]), size)
                stack.callback(call, "cuMemFree_v2", values[-1])
                call("cuMemcpyHtoDAsync_v2", values[-1], argument.ctypes, size, None)
        addresses = (c_void_p * len(values))(*map(ctypes.addressof, values))
        call("cuLaunchKernel", function, *grid, 1, threads, 1, 1, shared_bytes, None, addresses, None)
        for argument, value in zip(arguments, values, strict=True):
            if isinstance(argument, np.ndarray):
                call("cuMemcpyDtoHAsync_v2", argument.ctypes, value, c_size_t(argument.nbytes), None)
        call("cuStreamSynchronize", None)


def random(seed: int, dtype: DTypeLike, *shape: int) -> Array:
    """Integers over their whole range, or normal floats."""
    generator = np.random.default_rng(seed)
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(np.dtype(dtype).name)
        return generator.integers(limits.min, limits.max + 1, shape).astype(dtype)
    return generator.standard_normal(shape).astype(dtype)


def is_product(c: Array, a: Array, b: Array) -> bool:
    """Exactly, for integers. For floats, to within a unit of f32 for each term of the sum of magnitudes."""
    left, right = a.astype(np.float64), b.astype(np.float64)
    slack = 0 if c.dtype == np.int32 else len(b) * 2.0**-23
    return bool(np.all(abs(c - left @ right) <= slack * (abs(left) @ abs(right))))


def softmax(x: Array) -> Array:
    weights = np.exp(x.astype(np.float64) - x.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def attention(q: Array, k: Array, v: Array) -> Array:
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    return np.asarray(softmax(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])) @ v)
