"""Triton's PTX gets NumPy's answers on the simulator, and no longer does once a wait is weakened."""

import re
from dataclasses import replace

import numpy as np
import pytest
import simulated
from bench import main_loop, triton_kernels
from bench.triton_kernels import Compiled
from ml_dtypes import bfloat16
from simulated import Array, is_product, random

TYPES = {"fp16": np.float16, "bf16": bfloat16, "i8": np.int8}


def run(kernel: Compiled, arguments: list[Array | int | float], grid: tuple[int, int], sm: int = 80) -> None:
    shape = {"threads": kernel.threads, "shared_bytes": kernel.shared_bytes}
    simulated.run(kernel.ptx, kernel.entry, [*arguments, 0, 0], grid=grid, sm=sm, **shape)


def multiplies(kernel: Compiled, operands: str, transposed: str = "", sm: int = 80) -> bool:
    """With a tile of 64 by 64, which divides none of the sizes."""
    m, n, k = 80, 112, 400
    a, b = random(1, TYPES[operands], m, k), random(2, TYPES[operands], k, n)
    c = np.zeros((m, n), np.int32 if operands == "i8" else np.float32)
    stored = [x.T.copy() if name in transposed else x for name, x in (("a", a), ("b", b))]
    run(kernel, [*stored, c, m, n, k], (2, 2), sm)
    return is_product(c, a, b)


@pytest.mark.parametrize(
    ("operands", "transposed", "stages"),
    [
        ("fp16", "", 3),
        ("fp16", "a", 2),
        ("fp16", "b", 5),
        ("fp16", "ab", 1),
        ("bf16", "", 4),
        ("bf16", "ab", 3),
        ("i8", "", 2),
        ("i8", "b", 3),
    ],
)
def test_product(operands: str, transposed: str, stages: int) -> None:
    kernel = triton_kernels.product(
        (64, 64, 64 if operands == "i8" else 32),
        operands=operands,
        result="i32" if operands == "i8" else "fp32",
        transpose_a="a" in transposed,
        transpose_b="b" in transposed,
        masks=True,
        stages=stages,
    )
    assert "mma.sync" in kernel.ptx
    assert "ldmatrix" in kernel.ptx
    assert ("cp.async" in kernel.ptx) == (stages > 1)
    assert multiplies(kernel, operands, transposed, sm=80)
    assert multiplies(kernel, operands, transposed, sm=90)


@pytest.mark.parametrize(
    ("pattern", "weaker"),
    [
        (r"wait_group\s+2;", "wait_group 4;"),
        (r"cp\.async\.commit_group\s*;", ""),
        (r"(wait_group\s+2;\s*)bar\.sync\s+0;", r"\1"),
    ],
)
def test_a_weakened_pipeline_goes_wrong(pattern: str, weaker: str) -> None:
    kernel = triton_kernels.product((64, 64, 32), result="fp32", masks=True)
    ptx, count = re.subn(pattern, weaker, kernel.ptx)
    assert count > 0
    try:
        is_right = multiplies(replace(kernel, ptx=ptx), "fp16")
    except simulated.DriverError as error:
        is_right = "overwritten before the copy is waited for" not in str(error)
    assert not is_right


@pytest.mark.parametrize(
    ("operands", "d", "tile", "warps"),
    [("fp16", 64, (64, 64), 4), ("bf16", 128, (128, 32), 8), ("fp16", 32, (64, 32), 4)],
)
@pytest.mark.parametrize("sm", [80, 90])
def test_attention(operands: str, d: int, tile: tuple[int, int], warps: int, sm: int) -> None:
    heads, length = 2, 256
    q, k, v, out = (random(seed, TYPES[operands], heads, length, d) for seed in range(4))
    kernel = triton_kernels.attention(d, tile, operands=operands, warps=warps, sm=sm)
    run(kernel, [q, k, v, out, length, d**-0.5], (length // tile[0], heads), sm)
    unit = 2.0**-10 if operands == "fp16" else 2.0**-7
    np.testing.assert_allclose(out.astype(np.float64), simulated.attention(q, k, v), rtol=0, atol=unit)


@pytest.mark.parametrize(
    ("operands", "transposed", "depth", "stages"),
    [("fp16", "", 64, 3), ("fp16", "a", 32, 2), ("bf16", "b", 16, 4), ("bf16", "ab", 128, 1)],
)
def test_product_by_warpgroups(operands: str, transposed: str, depth: int, stages: int) -> None:
    flips = {"transpose_a": "a" in transposed, "transpose_b": "b" in transposed}
    kernel = triton_kernels.product(
        (64, 64, depth), operands=operands, result="fp32", masks=True, stages=stages, sm=90, **flips
    )
    assert "wgmma.mma_async" in kernel.ptx
    assert multiplies(kernel, operands, transposed, sm=90)


@pytest.mark.parametrize("pattern", [r"fence\.proxy\.async[^;]*;", r"wgmma\.wait_group[^;]*;"])
def test_warpgroups_go_wrong_without_their_waits(pattern: str) -> None:
    kernel = triton_kernels.product((64, 64, 32), result="fp32", masks=True, stages=1, sm=90)
    ptx, count = re.subn(pattern, "", kernel.ptx)
    assert count > 0
    assert not multiplies(replace(kernel, ptx=ptx), "fp16", sm=90)


def test_softmax() -> None:
    x, out = (random(seed, np.float32, 3, 720) for seed in range(2))
    run(triton_kernels.softmax(1024), [x, out, 720], (3, 1))
    np.testing.assert_allclose(out, simulated.softmax(x), rtol=2e-6)


def test_column_sums() -> None:
    x, out = random(1, np.int32, 3 * 64, 32), np.zeros(32, np.int32)
    run(triton_kernels.column_sums(64, 32), [x, out], (3, 1))
    np.testing.assert_array_equal(out, x.sum(0, np.int32))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_the_main_loop_is_found_and_so_are_spills(arch: str) -> None:
    ptx = triton_kernels.product((128, 128, 32)).ptx
    (kernel,) = main_loop.assemble(ptx, arch)
    (loop,) = kernel.loops
    # Each of 4 warps has a quarter of the tile, and each of 128 threads copies 16 bytes at a time.
    assert loop.matrix_instructions == 128 * 128 * 32 // (4 * 16 * 8 * 16)
    assert loop.opcodes["LDGSTS"] == 2 * 128 * 32 * 2 // (128 * 16)
    assert kernel.spilled_bytes == 0
    (starved,) = main_loop.assemble(ptx.replace(".reqntid 128", ".reqntid 128 .maxnreg 128"), arch)
    assert starved.registers == 128
    assert starved.spilled_bytes > 0
