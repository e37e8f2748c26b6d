"""Kiln's main loops beside Triton's, at the same tile."""

import os
import re
import subprocess

import pytest
from bench import triton_kernels
from bench.main_loop import assemble

IR_DUMP = os.environ["KILN_IR_DUMP"]
SQUARE = "f16[4096,4096]"


def check(arguments, tritons_ptx, instructions, threads):
    ptx = subprocess.run(
        [IR_DUMP, *arguments, "--emit", "ptx"], capture_output=True, text=True, check=True
    ).stdout
    assert re.search(rf"\.reqntid {threads}\b", ptx)
    (theirs,) = assemble(tritons_ptx, "sm_80")
    for arch in ("sm_80", "sm_90"):
        (ours,) = assemble(ptx, arch)
        assert ours.spilled_bytes == 0
        (loop,) = (
            each for each in ours.loops if each.opcodes["LDGSTS"]
        )  # The others are for unaligned buffers.
        assert loop.matrix_instructions == theirs.loops[0].matrix_instructions == instructions
        print(f"{arch}: {loop.ratio:.2f} with {ours.registers} registers, Triton {theirs.loops[0].ratio:.2f}")
        assert loop.ratio <= 1.25 * theirs.loops[0].ratio


@pytest.mark.parametrize(
    ("target", "tile", "warps"), [("cuda", (128, 128, 32), 4), ("a100", (128, 256, 64), 8)]
)
def test_product(target, tile, warps):
    instructions = tile[0] * tile[1] * tile[2] // (16 * 8 * 16 * warps)
    arguments = ["matmul", f"lhs={SQUARE}", f"rhs={SQUARE}", "--target", target]
    check(arguments, triton_kernels.product(tile, warps=warps, stages=3).ptx, instructions, 32 * warps)


@pytest.mark.parametrize(("d", "warps"), [(64, 4), (128, 8)])
def test_attention(d, warps):
    arguments = ["attention", *(f"{name}=f16[4,16,4096,{d}]" for name in "qkv"), "--target", "a100"]
    check(arguments, triton_kernels.attention(d, (128, 64), warps=warps, stages=3).ptx, 128, 32 * warps)
