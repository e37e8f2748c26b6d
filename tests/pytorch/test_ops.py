"""Every op against PyTorch, and every backward against autograd. Sizes are no multiple of any tile."""

from functools import partial

import pytest
import torch
from support import FLOATS, assert_close, normal, widened
from torch.nn import functional

BINARY = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "min": torch.minimum,
    "max": torch.maximum,
    "pow": torch.pow,
}
BINARY_GRADIENTS = ["grad_lhs", "grad_rhs"]


@pytest.mark.parametrize(("dtype", "size"), [("f32", 1), ("f32", 70_001), ("f16", 333)])
def test_ln_scale(kiln, dtype, size):
    inputs = normal(dtype, input=size, scale=size)
    kiln.check_with_backward("ln_scale", torch.mul, inputs, ["grad_x", "grad_scale"])


@pytest.mark.parametrize(
    ("dtype", "shape", "attributes"),
    [
        ("f32", (100_003,), {}),
        ("f32", (3, 5, 7), {"beta": 0.25, "reduction": "sum"}),
        ("f32", (1,), {"beta": 0}),
        ("f64", (37, 11), {"beta": 2.5, "reduction": "none"}),
        ("f16", (70_001,), {"beta": 0.5}),
        ("bf16", (1025,), {}),
    ],
    ids=str,
)
def test_smooth_l1(kiln, dtype, shape, attributes):
    inputs = normal(dtype, prediction=shape, target=shape)
    function = partial(functional.smooth_l1_loss, **attributes)
    kiln.check_with_backward("smooth_l1", function, inputs, ["grad_prediction"], **attributes)


@pytest.mark.parametrize("op", BINARY)
@pytest.mark.parametrize("dtype", FLOATS)
def test_binary_types(kiln, op, dtype):
    inputs = normal(dtype, lhs=(3, 1, 67), rhs=(5, 1))
    if op == "pow":
        inputs["lhs"] = inputs["lhs"].abs() + 0.25
    kiln.check_with_backward(op, BINARY[op], inputs, BINARY_GRADIENTS)


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [
        ((), ()),
        ((1031,), (1031,)),
        ((), (20_011,)),
        ((301, 129), (129,)),
        ((7, 33, 65), (33, 1)),
        ((2, 1, 3, 1, 2, 1, 3, 1), (1, 3, 1, 2, 1, 3, 1, 2)),
        ((0, 3), (1, 3)),
    ],
    ids=str,
)
def test_binary_broadcasting(kiln, lhs, rhs):
    kiln.check_with_backward("mul", torch.mul, normal("f32", lhs=lhs, rhs=rhs), BINARY_GRADIENTS)


@pytest.mark.parametrize("op", BINARY)
def test_binary_ties_zeros_and_negatives(kiln, op):
    values = torch.tensor([-2, -0.5, 0, 0.5, 1, 2])
    lhs, rhs = torch.meshgrid(values, values, indexing="ij")
    kiln.check_with_backward(op, BINARY[op], {"lhs": lhs, "rhs": rhs}, BINARY_GRADIENTS)


@pytest.mark.parametrize("side", ["lhs", "rhs"])
def test_binary_in_place(kiln, side):
    inputs = normal("f32", lhs=(67,), rhs=(67,)) | normal("f32", **{side: (5, 67)})
    (out,) = kiln.run("div", inputs, in_place=side).values()
    assert_close("out", out, torch.div(*widened(inputs)), torch.float32)


@pytest.mark.parametrize("side", ["lhs", "rhs"])
def test_one_binary_gradient_added_to_an_old_one(kiln, side):
    inputs = normal("f32", lhs=(3, 1, 67), rhs=(5, 1), grad_out=(3, 5, 67))
    leaves = dict(zip(inputs, widened(inputs), strict=True))
    old = torch.randn_like(inputs[side])
    leaves[side].grad = old.double()
    (leaves["lhs"] / leaves["rhs"]).backward(leaves["grad_out"])
    (gradient,) = kiln.run("div_backward", {**inputs, f"old_grad_{side}": old}, gradients=side).values()
    assert_close("gradient", gradient, leaves[side].grad, torch.float32)


@pytest.mark.parametrize(
    ("dtype", "image", "weight", "attributes"),
    [
        ("f32", (2, 3, 17, 19), (5, 3, 3, 3), {"padding": 1}),
        ("f32", (1, 19, 9, 35), (21, 19, 1, 1), {}),
        ("f32", (3, 2, 15, 14), (7, 2, 5, 2), {"stride": [2, 3], "padding": [3, 0], "dilation": [1, 2]}),
        ("f32", (2, 6, 11, 13), (9, 2, 3, 3), {"groups": 3, "stride": 2, "dilation": 3, "padding": 2}),
        ("f32", (1, 5, 8, 8), (5, 1, 3, 3), {"groups": 5, "padding": 4}),
        ("f32", (2, 4, 3, 3), (3, 4, 3, 3), {"stride": 5}),
        ("f16", (2, 3, 9, 10), (4, 3, 3, 3), {"padding": 1}),
        ("bf16", (2, 3, 9, 10), (4, 3, 2, 2), {"stride": 2}),
        ("f64", (2, 3, 9, 10), (4, 3, 3, 1), {"padding": [1, 0]}),
    ],
    ids=str,
)
def test_conv2d(kiln, dtype, image, weight, attributes):
    inputs = normal(dtype, input=image, weight=weight, bias=weight[:1])
    leaves = widened(inputs)
    out = functional.conv2d(*leaves, **attributes)
    kiln.check("conv2d", inputs, {"out": out}, **attributes)

    del inputs["bias"]
    inputs |= normal(dtype, grad_out=out.shape)
    exact = torch.autograd.grad(out, leaves, inputs["grad_out"].double())
    expected = dict(zip(["grad_input", "grad_weight", "grad_bias"], exact, strict=True))
    for algorithm in ("fast", "serial"):
        kiln.check("conv2d_backward", inputs, expected, algorithm=algorithm, **attributes)


def test_conv2d_without_bias(kiln):
    inputs = normal("f32", input=(1, 3, 7, 9), weight=(2, 3, 3, 3))
    kiln.check("conv2d", inputs, {"out": functional.conv2d(*widened(inputs))})


def gated_delta_rule(q, k, v, beta, log_decay, state):
    outputs = []
    for t in range(q.shape[-2]):
        key = k[..., t, None, :]
        state = state * log_decay[..., t, None, None].exp()
        correction = (v[..., t, None, :] - key @ state) * beta[..., t, None, None]
        state = state + key.mT @ correction
        outputs.append(q[..., t, None, :] @ state)
    return torch.cat(outputs, -2), state


@pytest.mark.parametrize(
    ("dtype", "heads", "tokens", "dk", "dv", "query_scale"),
    [
        ("f32", (), 1, 1, 1, 1),
        ("f32", (3,), 71, 17, 67, 0.25),
        ("f32", (2, 2), 9, 128, 128, 1),
        ("f16", (2,), 33, 16, 24, 0.5),
        ("bf16", (2,), 33, 24, 16, 1),
    ],
    ids=str,
)
def test_gated_delta(kiln, dtype, heads, tokens, dk, dv, query_scale):
    each = (*heads, tokens)
    inputs = normal(dtype, q=(*each, dk), k=(*each, dk), v=(*each, dv), beta=each)
    inputs |= normal("f32", log_decay=each, initial=(*heads, dk, dv))
    inputs["k"] = functional.normalize(inputs["k"], dim=-1)
    inputs["beta"] = inputs["beta"].sigmoid()
    inputs["log_decay"] = -functional.softplus(inputs["log_decay"] - 2)

    out, state = gated_delta_rule(*widened(inputs))
    outputs = kiln.run("gated_delta", inputs, query_scale=query_scale)
    assert_close("out", outputs["out"], out * query_scale, FLOATS[dtype])
    assert_close("state", outputs["state"], state, torch.float32)
