"""The PTX that nvcc makes of kernels.cu gets NumPy's answers on the simulator."""

import os
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
import simulated
from ml_dtypes import bfloat16
from numpy.typing import DTypeLike
from simulated import is_product, random


@pytest.fixture(scope="module")
def ptx(tmp_path_factory: pytest.TempPathFactory) -> str:
    headers = distribution("nvidia-cutlass").locate_file("cutlass_library/source/include")
    source, output = Path(__file__).with_name("kernels.cu"), tmp_path_factory.mktemp("nvcc") / "kernels.ptx"
    options = ["-ptx", "-arch=sm_80", "-std=c++17", "-DNDEBUG", "--expt-relaxed-constexpr", f"-I{headers}"]
    subprocess.run([os.environ.get("KILN_NVCC", "nvcc"), *options, source, "-o", output], check=True)
    return output.read_text()


@pytest.mark.parametrize(
    ("entry", "left", "right"),
    [
        ("f16", np.float16, np.float16),
        ("f16_transposed", np.float16, np.float16),
        ("f16_shallow", np.float16, np.float16),
        ("bf16_transposed", bfloat16, bfloat16),
        ("bf16_shallow", bfloat16, bfloat16),
        ("s8_s8", np.int8, np.int8),
        ("s8_u8", np.int8, np.uint8),
        ("u8_s8", np.uint8, np.int8),
        ("u8_u8", np.uint8, np.uint8),
        ("s8_u8_shallow", np.int8, np.uint8),
    ],
)
def test_product(ptx: str, entry: str, left: DTypeLike, right: DTypeLike) -> None:
    tiles = 5
    a, b = random(1, left, 32, tiles * 64), random(2, right, 32, tiles * 64)
    c = np.zeros((32, 32), np.int32 if a.itemsize == 1 else np.float32)
    order = (1, 2, 0) if "transposed" in entry else (1, 0, 2)
    stored = [x.reshape(32, tiles, 64).transpose(order).copy() for x in (a, b)]
    simulated.run(ptx, entry, [*stored, c, tiles])
    assert is_product(c, a, b.T)


def test_attention(ptx: str) -> None:
    q, k, v = (random(seed, np.float16, 32, 64) for seed in range(3))
    out = np.zeros((32, 64), np.float32)
    simulated.run(ptx, "attention", [q, k, v, out])
    np.testing.assert_allclose(out, simulated.attention(q, k, v), rtol=0, atol=2.0**-10)


def test_dot_products(ptx: str) -> None:
    """Each sum is below 2^24, so f32 holds it exactly."""
    a, b, out = random(1, np.int8, 800), random(2, np.int8, 800), np.zeros(2, np.float32)
    simulated.run(ptx, "dot_products", [a, b, out, len(a) // 4])
    assert out.tolist() == [a.view(kind).astype(np.int64) @ b.view(kind) for kind in (np.int8, np.uint8)]
