"""Copies and indexing against PyTorch."""

from functools import partial

import pytest
import torch
from harness import Case, Draw, Trial, against_pytorch
from support import DTYPES, FLOATS, INTEGERS
from torch.nn import functional


def transpose(draw):
    shape = draw.shape(most_rank=draw.choice(2, 3, 5), elements=40_000)
    axes = draw.random.sample(range(len(shape)), len(shape))
    given = draw.choice(None, [axis - draw.choice(0, len(shape)) for axis in axes])
    function = partial(
        torch.permute, dims=axes[::-1] if not shape else given or list(reversed(range(len(shape))))
    )
    return Trial(function, {"input": draw.normal(shape)}, {"axes": given})


def slice_(draw):
    shape = draw.shape()
    axes = draw.random.sample(range(len(shape)), draw.integer(1, len(shape))) if shape else [0]
    sizes = [shape[axis] if shape else 1 for axis in axes]
    step = [draw.choice(1, 1, 2, 5, -1, -3) for _ in axes]
    start, end = [], []
    for size, direction in zip(sizes, step, strict=True):
        lo, hi = draw.integer(0, size // 2), draw.integer(size // 2, size + 1)
        bounds = [draw.choice(lo, lo - size, -(2**63)), draw.choice(hi, hi - size - 1, 2**63 - 1)]
        start.append(bounds[direction < 0])
        end.append(bounds[direction > 0])
    start, end = draw.choice(start, start, None), draw.choice(end, end, None)

    def function(x):
        for i, axis in enumerate(axes):
            taken = range(x.shape[axis])[start and start[i] : end and end[i] : step[i]]
            x = x.index_select(axis, torch.tensor(taken, dtype=torch.int64))
        return x

    return Trial(
        function, {"input": draw.normal(shape)}, {"axes": axes, "start": start, "end": end, "step": step}
    )


def replaced(shape, axis, size):
    return tuple(size if i == axis % len(shape) else old for i, old in enumerate(shape))


def concat(draw):
    shape = draw.shape(elements=2000)
    axis = draw.axis(shape)
    names = ["lhs", "rhs", "rhs2", "rhs3"][: draw.integer(2, 4)]
    inputs = {name: draw.normal(replaced(shape, axis, draw.size(20))) for name in names}
    return Trial(lambda *parts: torch.cat(parts, axis), inputs, {"axis": axis})


def update_slice(draw):
    shape = draw.shape(least_rank=1)
    axis = draw.axis(shape)
    length = draw.integer(0, shape[axis])
    first = draw.integer(0, shape[axis] - length)
    inputs = {"input": draw.normal(shape), "src": draw.normal(replaced(shape, axis, length))}
    inputs["start"] = torch.tensor(first, dtype=draw.choice(torch.int32, torch.int64))
    return Trial(lambda x, src, _: x.slice_scatter(src, axis, first, first + length), inputs, {"axis": axis})


def update_each_sequence(draw):
    shape = draw.shape(least_rank=2)
    axis = draw.integer(1, len(shape) - 1)
    length = draw.integer(0, shape[axis])
    inputs = {"input": draw.normal(shape), "src": draw.normal(replaced(shape, axis, length))}
    inputs["start"] = draw.integers(shape[:1], 0, shape[axis] - length)

    def function(x, src, start):
        steps = torch.arange(length).reshape(replaced((1,) * x.ndim, axis, length))
        return x.scatter(
            axis, (start.long().reshape(len(x), *(1,) * (x.ndim - 1)) + steps).expand(src.shape), src
        )

    return Trial(function, inputs, {"axis": axis})


def padded(x, pad, mode, value):
    """PyTorch wants a batch and channels in front of what it pads, in the modes that copy."""
    if mode == "constant":
        return functional.pad(x, pad, value=value)
    axes = len(pad) // 2
    wide = x if x.is_floating_point() else x.double()
    out = functional.pad(wide.reshape(x.shape[:-axes].numel(), 1, *x.shape[-axes:]), pad, mode)
    return out.reshape(*x.shape[:-axes], *out.shape[2:]).to(x.dtype)


def pad(mode, draw):
    shape = draw.shape(least_rank=0 if mode == "constant" else 1, elements=5000)
    amounts = []
    for size in shape[::-1][: draw.integer(1, 3)]:
        cut = draw.choice(0, 0, draw.integer(0, size // 2))
        most = min(max(size - cut - (mode == "reflect"), 0), 9) if mode in ("reflect", "circular") else 9
        amounts += draw.random.sample([-cut or draw.integer(0, most), draw.integer(0, most)], 2)
    attributes = {"pad": amounts, "mode": mode, "value": draw.choice(0, 1) if mode == "constant" else 0}
    return Trial(partial(padded, **attributes), {"input": draw.normal(shape)}, attributes)


def expand(draw):
    shape = draw.shape()
    small = draw.narrowed(shape)
    added = len(shape) - len(small)
    sizes = [-1 if i >= added and draw.integer(0, 3) == 0 else size for i, size in enumerate(shape)]
    return Trial(lambda x: x.expand(sizes), {"input": draw.normal(small)}, {"shape": sizes})


def indices(draw, shape, size):
    return draw.integers(shape, 0, size - 1, draw.choice(torch.int64, torch.int32))


def indexed(draw):
    """A shape, an axis of it, and an index that may be smaller along the other axes."""
    shape = draw.shape(elements=3000)
    axis = draw.axis(shape)
    smaller = [draw.choice(size, size, size, (size + 1) // 2) for size in shape]
    return shape, axis, indices(draw, replaced(smaller, axis, draw.size(40)), shape[axis] if shape else 1)


def gather(draw):
    shape, axis, index = indexed(draw)
    return Trial(
        lambda x, i: x.gather(axis, i.long()), {"input": draw.normal(shape), "index": index}, {"axis": axis}
    )


def scatter_elements(draw):
    shape, axis, index = indexed(draw)
    inputs = {"input": draw.normal(shape), "index": index, "src": draw.normal(index.shape, mean=1)}
    return Trial(lambda x, i, src: x.scatter_add(axis, i.long(), src), inputs, {"axis": axis})


def scatter_slices(draw):
    shape = draw.shape(least_rank=2, elements=500)
    axis, count = draw.axis(shape), draw.size(400)
    inputs = {"input": draw.normal(shape), "index": indices(draw, (count,), shape[axis])}
    inputs["src"] = draw.normal(replaced(shape, axis, count), mean=1)
    return Trial(lambda x, i, src: x.index_add(axis, i, src), inputs, {"axis": axis})


def assigned(x, index, src, axis, ignored):
    """One position at a time, since PyTorch leaves repeated indices undefined."""
    if not index.numel() or not x.ndim:
        return x.scatter(axis, index.long().clamp(min=0), src)
    for i, part in zip(index.long().split(1, axis), src.split(1, axis), strict=True):
        x = x.scatter(axis, i.clamp(min=0), torch.where(i == ignored, x.gather(axis, i.clamp(min=0)), part))
    return x


def assign_elements(draw):
    shape, axis, index = indexed(draw)
    ignored = draw.choice(None, -1) if shape else None
    if ignored:
        index[draw.uniform(index.shape, dtype=torch.float32) < 0.2] = ignored
    inputs = {"input": draw.normal(shape), "index": index, "src": draw.normal(index.shape, mean=1)}
    return Trial(partial(assigned, axis=axis, ignored=-1), inputs, {"axis": axis, "ignore_index": ignored})


def assign_slices(draw):
    shape = draw.shape(least_rank=2, elements=2000)
    axis, count, ignored = draw.axis(shape), draw.size(100), draw.choice(None, 0)
    inputs = {"input": draw.normal(shape), "index": indices(draw, (count,), shape[axis])}
    inputs["src"] = draw.normal(replaced(shape, axis, count), mean=1)

    def function(x, index, src):
        spread = index.reshape(replaced([1] * x.ndim, axis, count)).expand(src.shape)
        return assigned(x, spread, src, axis, -1 if ignored is None else ignored)

    return Trial(function, inputs, {"axis": axis, "ignore_index": ignored})


def embedding(draw):
    rows = draw.size(50)
    inputs = {
        "input": indices(draw, draw.shape(most_rank=2, elements=600), rows),
        "weight": draw.normal((rows, draw.size(100))),
    }
    attributes = {"padding_idx": draw.choice(None, 0, -1)}
    return Trial(partial(functional.embedding, **attributes), inputs, attributes)


ALL = tuple(DTYPES)
NUMBERS = (*FLOATS, *INTEGERS)
EMPTY_AXES = "An axis with no elements is an error only if something must be copied from it."
UNCHECKED = "PyTorch does not look at the indices into an empty tensor."
test_ops = against_pytorch(
    [
        Case("transpose", transpose, ALL),
        Case("slice", slice_, ALL),
        Case("concat", concat, ALL),
        Case("update_slice", update_slice, ALL),
        Case("update_slice", update_each_sequence, ALL, label="each"),
        Case("pad", partial(pad, "constant"), ALL),
        *(
            Case("pad", partial(pad, mode), ALL, label=mode, differs_at_edges=EMPTY_AXES)
            for mode in ("reflect", "replicate", "circular")
        ),
        Case("expand", expand, ALL),
        Case("gather", gather, ALL),
        Case("embedding", embedding, ALL),
        Case("scatter_add", scatter_elements, NUMBERS),
        Case("scatter_add", scatter_slices, NUMBERS, label="slices", differs_at_edges=UNCHECKED),
        Case("scatter", assign_elements, ALL),
        Case("scatter", assign_slices, ALL, label="slices", differs_at_edges=UNCHECKED),
    ]
)


@pytest.mark.parametrize(("shape", "axes"), [((131, 70), (1, 0)), ((33, 2, 3, 65), (1, 3, 2, 0))], ids=str)
def test_transpose_in_tiles(kiln, shape, axes):
    kiln.hold(
        "transpose", Trial(partial(torch.permute, dims=axes), {"input": torch.randn(shape)}, {"axes": axes})
    )


def test_copies_keep_every_bit(kiln):
    bits = torch.arange(-(2**15), 2**15).to(torch.int16).reshape(256, 256)
    out = kiln.run("transpose", {"input": bits.view(torch.bfloat16)})["out"]
    assert torch.equal(out.view(torch.int16), bits.T)


@pytest.mark.parametrize("columns", [1, 3, 40])
@pytest.mark.parametrize("in_slices", [False, True])
def test_scatter_add_adds_in_the_order_of_positions(kiln, columns, in_slices):
    draw = Draw("f32", 1)
    expected, index, src = draw.normal((5, columns)), draw.integers((700,), 0, 3), draw.normal((700, columns))
    given = index if in_slices else index[:, None].expand(src.shape)
    out = kiln.run("scatter_add", {"input": expected, "index": given, "src": src})["out"]
    for row, terms in zip(index, src, strict=True):
        expected[row] += terms
    assert torch.equal(out, expected)


@pytest.mark.parametrize(
    ("op", "bad"),
    [
        ("gather", -1),
        ("gather_backward", 3),
        ("embedding", 2**32),
        ("embedding_backward", -(2**40)),
        ("scatter_add", 3),
        ("scatter", -1),
    ],
)
def test_an_index_out_of_range_is_a_fault(kiln, op, bad):
    table, index = torch.zeros(3, 8), torch.tensor([0, bad, 1])
    inputs = {"input": table, "index": index[:, None].expand(3, 8), "src": table, "grad_out": table}
    if op.startswith("embedding"):
        inputs = {"input": index, "weight": table, "grad_out": table}
    process, _ = kiln.attempt(op, inputs, {}, status=1)
    assert f"{op}: an element of `in" in process.stderr
    assert "less than 3" in process.stderr
