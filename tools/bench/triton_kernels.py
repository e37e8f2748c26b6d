"""A product, attention and row reductions in Triton, compiled for a card that need not be present.

Sizes are arguments, as they are in kiln's ops. Triton is told that pointers and sizes are multiples of 16.
"""

from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@dataclass(frozen=True)
class Compiled:
    """Its entry takes the kernel's arguments, and then two pointers that it does not use."""

    ptx: str
    entry: str
    threads: int
    shared_bytes: int


@triton.jit
def _product(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
    tile_k: tl.constexpr,
    transpose_a: tl.constexpr,
    transpose_b: tl.constexpr,
    masks: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * tile_m + tl.arange(0, tile_m)[:, None]
    columns = tl.program_id(1) * tile_n + tl.arange(0, tile_n)[None, :]
    depth = tl.arange(0, tile_k)
    a += depth[None, :] * m + rows if transpose_a else rows * k + depth[None, :]
    b += columns * k + depth[:, None] if transpose_b else depth[:, None] * n + columns
    sums = tl.zeros((tile_m, tile_n), tl.int32 if a.dtype.element_ty.is_int() else tl.float32)
    for start in range(0, k, tile_k):
        if masks:
            left = tl.load(a, (rows < m) & (depth[None, :] < k - start), 0)
            right = tl.load(b, (columns < n) & (depth[:, None] < k - start), 0)
        else:
            left = tl.load(a)
            right = tl.load(b)
        sums = tl.dot(left, right, sums, out_dtype=sums.dtype)
        a += tile_k * m if transpose_a else tile_k
        b += tile_k if transpose_b else tile_k * n
    tl.store(c + rows * n + columns, sums, (rows < m) & (columns < n))


@triton.jit
def _attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    length: tl.tensor,
    scale: tl.tensor,
    d: tl.constexpr,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
) -> None:
    head = tl.program_id(1) * length * d
    features = tl.arange(0, d)[None, :]
    rows = head + (tl.program_id(0) * tile_m + tl.arange(0, tile_m)[:, None]) * d + features
    keys = head + tl.arange(0, tile_n)[:, None] * d + features
    k += keys
    v += keys
    queries = tl.load(q + rows)
    scale *= 1.4426950408889634  # log2(e)
    largest = tl.full((tile_m,), float("-inf"), tl.float32)
    total = tl.zeros((tile_m,), tl.float32)
    sums = tl.zeros((tile_m, d), tl.float32)
    for _ in range(0, length, tile_n):
        scores = tl.dot(queries, tl.trans(tl.load(k)))
        newest = tl.maximum(largest, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - newest[:, None])
        fading = tl.exp2(largest - newest)
        total = total * fading + tl.sum(weights, 1)
        sums = tl.dot(weights.to(queries.dtype), tl.load(v), sums * fading[:, None])
        largest = newest
        k += tile_n * d
        v += tile_n * d
    tl.store(out + rows, sums / total[:, None])


@triton.jit
def _softmax(x: tl.tensor, out: tl.tensor, n: tl.tensor, width: tl.constexpr) -> None:
    columns = tl.arange(0, width)
    at = tl.program_id(0) * n + columns
    row = tl.load(x + at, columns < n, float("-inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + at, weights / tl.sum(weights), columns < n)


@triton.jit
def _column_sums(x: tl.tensor, out: tl.tensor, rows: tl.constexpr, columns: tl.constexpr) -> None:
    across = tl.arange(0, columns)
    tile = tl.load(x + (tl.program_id(0) * rows + tl.arange(0, rows)[:, None]) * columns + across[None, :])
    tl.atomic_add(out + across, tl.sum(tile, 0), sem="relaxed")


def _compile(kernel: Any, types: list[str], sm: int, warps: int, stages: int, **constants: int) -> Compiled:
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    hints = {(i,): [["tt.divisibility", 16]] for i, name in enumerate(types) if name != "fp32"}
    result = triton.compile(
        ASTSource(kernel, signature, constants, hints),
        target=GPUTarget("cuda", sm, 32),
        options={"num_warps": warps, "num_stages": stages},
    )
    return Compiled(result.asm["ptx"], result.name, 32 * warps, result.metadata.shared)


def product(
    tile: tuple[int, int, int],
    *,
    operands: str = "fp16",
    result: str = "fp16",
    transpose_a: bool = False,
    transpose_b: bool = False,
    masks: bool = False,
    warps: int = 4,
    stages: int = 3,
    sm: int = 80,
) -> Compiled:
    """Takes a, b, c, m, n and k. Without `masks`, the tile must divide the sizes."""
    types = [f"*{operands}", f"*{operands}", f"*{result}", "i32", "i32", "i32"]
    tiling = dict(zip(("tile_m", "tile_n", "tile_k"), tile, strict=True))
    forms = {"transpose_a": transpose_a, "transpose_b": transpose_b, "masks": masks}
    return _compile(_product, types, sm, warps, stages, **tiling, **forms)


def attention(
    d: int, tile: tuple[int, int], *, operands: str = "fp16", warps: int = 4, stages: int = 3, sm: int = 80
) -> Compiled:
    """Takes q, k, v, out, the length and the scale. It has no mask, and the tile must divide the length."""
    types = [f"*{operands}"] * 4 + ["i32", "fp32"]
    return _compile(_attention, types, sm, warps, stages, d=d, tile_m=tile[0], tile_n=tile[1])


def softmax(width: int) -> Compiled:
    """Takes x, out and the length of a row, which is at most `width`. Each block takes a row."""
    return _compile(_softmax, ["*fp32", "*fp32", "i32"], 80, 4, 1, width=width)


def column_sums(rows: int, columns: int) -> Compiled:
    """Takes x and out. Each block adds so many rows of integers to out."""
    return _compile(_column_sums, ["*i32", "*i32"], 80, 4, 1, rows=rows, columns=columns)
