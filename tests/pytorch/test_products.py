"""Matrix products and pooling against PyTorch."""

from functools import partial

import pytest
import torch
from harness import Case, Trial, against_pytorch
from torch.nn import functional


def matmul(draw):
    rows, depth, columns = draw.size(), draw.size(300), draw.size()
    batch = draw.shape(0, 2, elements=6) if draw.flag() else ()
    flips = {"transpose_lhs": draw.flag(), "transpose_rhs": draw.flag()}

    def operand(matrix, flipped):
        if draw.edge == "least_rank" or draw.integer(0, 5) == 0:
            return draw.normal((depth,))
        return draw.normal((*draw.narrowed(batch), *(matrix[::-1] if flipped else matrix)))

    def product(*operands):
        lhs, rhs = (
            x.mT if flip and x.dim() > 1 else x for x, flip in zip(operands, flips.values(), strict=True)
        )
        return lhs @ rhs

    inputs = {
        "lhs": operand((rows, depth), flips["transpose_lhs"]),
        "rhs": operand((depth, columns), flips["transpose_rhs"]),
    }
    return Trial(product, inputs, flips)


def linear(draw):
    depth, outputs = draw.size(300), draw.size()
    inputs = {
        "input": draw.normal((*draw.shape(0, 2, elements=90), depth)),
        "weight": draw.normal((outputs, depth)),
    }
    if draw.flag():
        inputs["bias"] = draw.normal((outputs,))
    return Trial(functional.linear, inputs)


def windows(draw, dilated):
    kernel = [draw.integer(1, 5), draw.integer(1, 5)]
    attributes = {
        "kernel_size": kernel,
        "padding": [draw.integer(0, taps // 2) for taps in kernel],
        "ceil_mode": draw.flag(),
    }
    if draw.integer(0, 3):
        attributes["stride"] = [draw.integer(1, 3), draw.integer(1, 5)]
    apart = [draw.integer(1, 2), draw.integer(1, 3)] if dilated else [1, 1]
    if dilated:
        attributes["dilation"] = apart
    plane = [(taps - 1) * step + draw.size(40) for taps, step in zip(kernel, apart, strict=True)]
    return (*draw.shape(1, 2, elements=12), *plane), attributes


def max_pool2d(draw):
    shape, attributes = windows(draw, dilated=True)
    attributes["return_indices"] = draw.flag()

    def pool(x):
        result = functional.max_pool2d(x, **attributes)
        return {"out": result[0], "indices": result[1]} if attributes["return_indices"] else result

    # Rounding makes ties.
    return Trial(pool, {"input": draw.normal(shape, scale=2).round()}, attributes)


def avg_pool2d(draw):
    shape, attributes = windows(draw, dilated=False)
    attributes["count_include_pad"] = draw.flag()
    if draw.integer(0, 4) == 0:
        attributes["divisor_override"] = draw.choice(3, -2)
    return Trial(partial(functional.avg_pool2d, **attributes), {"input": draw.normal(shape)}, attributes)


NO_CHANNELS = "An input with no channels gives an empty result."
test_ops = against_pytorch(
    [
        Case("matmul", matmul),
        Case("linear", linear),
        Case("max_pool2d", max_pool2d, differs_at_edges=NO_CHANNELS),
        Case("avg_pool2d", avg_pool2d, differs_at_edges=NO_CHANNELS),
    ]
)


def test_a_nan_wins_its_windows(kiln):
    x = torch.arange(24.0).reshape(1, 4, 6)
    x[0, 1, 2] = x[0, 2, 2] = torch.nan
    x[0, :2, 4:] = -torch.inf
    out, indices = functional.max_pool2d(x, 2, [1, 2], return_indices=True)
    results = kiln.run("max_pool2d", {"input": x}, kernel_size=2, stride=[1, 2], return_indices=True)
    torch.testing.assert_close(results, {"out": out, "indices": indices}, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("op", "plane", "window"),
    [
        ("max_pool2d", (8, 8), (2, 2, 0)),
        ("max_pool2d", (700, 11), (2, 3, 0)),
        ("max_pool2d", (9, 70), (3, 2, 1)),
        ("avg_pool2d", (6, 28), (2, 2, 0)),
        ("avg_pool2d", (7, 7), (3, 1, 1)),
    ],
)
def test_the_usual_small_windows(kiln, op, plane, window):
    attributes = dict(zip(["kernel_size", "stride", "padding"], window, strict=True))
    x = (2 * torch.randn(2, 70 if plane == (8, 8) else 2, *plane)).round().requires_grad_()
    out = getattr(functional, op)(x, **attributes)
    grad_out = torch.randn_like(out)
    out.backward(grad_out)
    torch.testing.assert_close(kiln.run(op, {"input": x}, **attributes)["out"], out)
    results = kiln.run(f"{op}_backward", {"input": x, "grad_out": grad_out}, **attributes)
    torch.testing.assert_close(results["grad_input"], x.grad)
