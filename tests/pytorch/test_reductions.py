"""Reductions, running sums and topk against PyTorch."""

from functools import partial

import pytest
import torch
from harness import Allowance, Case, Draw, Trial, against_pytorch
from support import DTYPES, FLOATS, INTEGERS

NUMBERS = (*FLOATS, *INTEGERS)


def with_ties(draw, shape):
    x = draw.normal(shape, scale=3)
    return x.round() if x.is_floating_point() and draw.flag() else x


def reduction(op, draw):
    shape = draw.shape(elements=40_000)
    axes = [axis - draw.choice(0, len(shape)) for axis in range(len(shape)) if draw.flag()] or None
    keepdim = draw.flag()
    x = draw.normal(shape, mean=0.5) if op in ("sum", "mean") else with_ties(draw, shape)
    function = partial(getattr(torch, op), dim=axes or (), keepdim=keepdim)
    return Trial(function, {"input": x}, {"axes": axes, "keepdim": keepdim})


def position(op, draw):
    shape = draw.shape()
    axis, keepdim = draw.choice(None, draw.axis(shape), draw.axis(shape)), draw.flag()
    function = partial(getattr(torch, op), dim=axis, keepdim=keepdim)
    return Trial(function, {"input": with_ties(draw, shape)}, {"axis": axis, "keepdim": keepdim})


def cumsum(draw):
    shape = draw.shape()
    axis = draw.axis(shape)
    return Trial(partial(torch.cumsum, dim=axis), {"input": draw.normal(shape, mean=0.5)}, {"axis": axis})


def stable_topk(x, k, axis=-1, largest=True):
    """PyTorch's topk leaves the order of ties open."""
    shape = torch.topk(x, k, axis).values.shape
    values, indices = x.sort(dim=axis, descending=largest, stable=True)
    corner = tuple(map(slice, shape))
    return {"out": values[corner], "indices": indices[corner]}


def topk(draw):
    shape = draw.shape(most_rank=3, elements=5000)
    axis = draw.axis(shape)
    length = max(shape[axis], 1) if shape else 1
    attributes = {"k": draw.choice(1, draw.integer(1, length), length), "axis": axis, "largest": draw.flag()}
    return Trial(partial(stable_topk, **attributes), {"input": with_ties(draw, shape)}, attributes)


PLAIN_SUM = Allowance(128, "PyTorch's f64 result is a plain sum, and so the less exact.", dtypes=("f64",))
test_ops = against_pytorch(
    [
        *(Case(op, partial(reduction, op), tuple(DTYPES)) for op in ("sum", "amax", "amin")),
        Case("mean", partial(reduction, "mean")),
        *(Case(op, partial(position, op), NUMBERS) for op in ("argmax", "argmin")),
        Case("cumsum", cumsum, tuple(DTYPES), allowances=(PLAIN_SUM,)),
        Case("topk", topk, NUMBERS),
    ]
)


@pytest.mark.parametrize(
    ("op", "dtype", "shape", "axis"),
    [
        ("sum", "bf16", (70_001,), 0),
        ("mean", "f16", (70_001, 2), 0),
        ("cumsum", "f32", (2, 30_011), 1),
        ("cumsum", "f32", (3001, 9), 0),
    ],
    ids=str,
)
def test_long_sums(kiln, op, dtype, shape, axis):
    x = Draw(dtype, 1).normal(shape, mean=3)
    attributes = {"axis" if op == "cumsum" else "axes": axis}
    kiln.hold(op, Trial(partial(getattr(torch, op), dim=axis), {"input": x}, attributes))


@pytest.mark.parametrize(("k", "scale"), [(5, 1e6), (700, 3)], ids=["few", "many that tie"])
def test_topk_of_long_lines(kiln, k, scale):
    x = Draw("f32", 1).normal((2, 3001), scale=scale).round()
    kiln.hold("topk", Trial(partial(stable_topk, k=k), {"input": x}, {"k": k}))


@pytest.mark.parametrize("op", ["amax", "amin", "argmax", "argmin", "cumsum", "topk"])
@pytest.mark.parametrize("length", [5, 200])
def test_infinities_and_nan(reference, op, length):
    x = torch.zeros(5, length)
    x[0, 2], x[0, 4], x[1, 1], x[1, 3], x[2], x[3], x[4, 0] = (
        torch.nan,
        -torch.nan,
        torch.inf,
        -torch.inf,
        -torch.inf,
        torch.inf,
        -0.0,
    )
    if op == "topk":
        return reference.hold(op, Trial(partial(stable_topk, k=3), {"input": x}, {"k": 3}))
    attributes = {"axes" if op in ("amax", "amin") else "axis": 1}
    return reference.hold(op, Trial(partial(getattr(torch, op), dim=1), {"input": x}, attributes))
