"""llama.cpp's Q4_0 product, through its libraries. Unlike kiln, it first rounds the vector to 8 bits."""

import ctypes
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from .contenders import GGML, Contender, in_process
from .machine import CORES
from .optional import gguf
from .workload import Tensors, Workload

ROUNDING = 2e-2  # Of the largest result.


class Arena(ctypes.Structure):
    """ggml_init_params."""

    _fields_ = (("bytes", c_size_t), ("memory", c_void_p), ("holds_no_data", c_bool))


def q4_0_product(prefix: Path, workload: Workload, inputs: Tensors) -> Contender:
    """`prefix` is where llama.cpp is installed, and `inputs` are kiln's."""
    library = ctypes.CDLL(prefix / "lib/libggml.so")

    def call(name: str, *arguments: Any) -> c_void_p:
        function = library[f"ggml_{name}"]
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    for folder in ("bin", "lib"):
        call("backend_load_all_from_path", c_char_p(bytes(prefix / folder)))
    backend = call("backend_init_by_name", c_char_p(b"CPU"), c_void_p())
    registry = call("backend_dev_backend_reg", call("backend_get_device", backend))
    set_threads = call("backend_reg_get_proc_address", registry, c_char_p(b"ggml_backend_set_n_threads"))
    ctypes.CFUNCTYPE(None, c_void_p, c_int)(set_threads.value or 0)(backend, CORES)

    context = call("init", Arena(1 << 24, None, True))
    rows, width = len(inputs["weight"]), len(inputs["input"])
    types = gguf.GGMLQuantizationType
    tensors = {
        name: call("new_tensor_2d", context, c_int(kind), c_int64(width), c_int64(lines))
        for name, kind, lines in (("weight", types.Q4_0, rows), ("input", types.F32, 1))
    }
    product = call("mul_mat", context, *tensors.values())
    graph = call("new_graph", context)
    call("build_forward_expand", graph, product)
    call("backend_alloc_ctx_tensors", context, backend)
    for name, tensor in tensors.items():
        call("backend_tensor_set", tensor, inputs[name].ctypes, c_size_t(0), c_size_t(inputs[name].nbytes))
    out = np.ctypeslib.as_array((ctypes.c_float * rows).from_address(call("get_data", product).value or 0))

    def run() -> list[Any]:
        library.ggml_backend_graph_compute(backend, graph)
        return [out]

    return in_process(GGML, workload, run, ROUNDING)
