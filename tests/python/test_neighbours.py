"""Kiln holds an LLVM, and so do JAX and lavapipe. Whichever is loaded first, each keeps to its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

STEPS = {
    "kiln": """
import kiln
double = kiln.op("add", lhs="f32[n]", rhs="f32[n]")
assert ".entry" in double.dump("ptx") and "void main" in double.dump("glsl")
on_cpu = kiln.Device("cpu").compile(double)(lhs=[1, 2], rhs=[1, 2])["out"]
""",
    "lavapipe": """
import ctypes
vulkan = ctypes.CDLL("libvulkan.so.1", ctypes.RTLD_GLOBAL)
instance, count = ctypes.c_void_p(), ctypes.c_uint32()
assert vulkan.vkCreateInstance((ctypes.c_uint64 * 8)(1), None, ctypes.byref(instance)) == 0
assert vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), None) == 0 and count.value
""",
    "torch": "import torch; assert (torch.ones(64, 64) @ torch.ones(64, 64)).sum() == 64**3",
    "jax": "import jax; assert jax.jit(lambda x: x * 2)(3.0) == 6",
}
AFTERWARDS = """
on_vulkan = kiln.Device("vulkan").compile(double)(lhs=jax.numpy.ones(2), rhs=torch.from_dlpack(on_cpu))["out"]
assert jax.jit(lambda x: x + 1)(jax.numpy.from_dlpack(on_vulkan)).tolist() == [4, 6]
"""


@pytest.mark.parametrize("order", ["kiln lavapipe torch jax", "jax torch lavapipe kiln"])
def test_either_order_of_loading(order):
    subprocess.run(
        [sys.executable, "-c", "\n".join([*map(STEPS.get, order.split()), AFTERWARDS])], check=True
    )


def test_the_manuals_examples_print_what_it_says(tmp_path):
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()

    def blocks(language):
        return re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)

    (tmp_path / "scan.kir").write_text(blocks("kir")[0])
    script = "".join(blocks("python"))
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=os.environ, text=True)
    assert printed == "".join(blocks("text"))
