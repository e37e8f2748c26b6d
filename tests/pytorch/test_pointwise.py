"""The pointwise ops against PyTorch."""

from functools import partial

import pytest
import torch
from harness import Case, Draw, Peer, Trial, against_pytorch

BINARY = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "min": torch.minimum,
    "max": torch.maximum,
    "pow": torch.pow,
}


def binary(op, draw):
    shape = draw.shape()
    lhs, rhs = draw.normal(draw.narrowed(shape), mean=1), draw.normal(draw.narrowed(shape), mean=1)
    if op == "pow":
        lhs = lhs.abs() + 0.25
    if op == "div":
        rhs = rhs + rhs.sign() / 4
    return Trial(BINARY[op], {"lhs": lhs, "rhs": rhs})


def ln_scale(draw):
    shape = draw.shape()
    return Trial(torch.mul, {"input": draw.normal(shape), "scale": draw.normal(shape)})


test_ops = against_pytorch(
    [
        *(Case(op, partial(binary, op)) for op in BINARY),
        Case("ln_scale", ln_scale, gradients={"grad_x": "input"}),
    ]
)


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [((), (20_011,)), ((301, 129), (129,)), ((2, 1, 3, 1, 2, 1, 3, 1), (1, 3, 1, 2, 1, 3, 1, 2))],
    ids=str,
)
def test_broadcasting(kiln, lhs, rhs):
    draw = Draw("f32", 1)
    kiln.hold("mul", Trial(torch.mul, {"lhs": draw.normal(lhs, mean=1), "rhs": draw.normal(rhs, mean=1)}))


@pytest.mark.parametrize("op", BINARY)
def test_binary_ties_zeros_and_negatives(kiln, op):
    values = torch.tensor([-2, -0.5, 0, 0.5, 1, 2])
    lhs, rhs = torch.meshgrid(values, values, indexing="ij")
    kiln.hold(op, Trial(BINARY[op], {"lhs": lhs, "rhs": rhs}))


@pytest.mark.parametrize("side", ["lhs", "rhs"])
def test_in_place(kiln, side):
    inputs = {"lhs": torch.randn(67), "rhs": torch.randn(67), side: torch.randn(5, 67)}
    kiln.hold("div", Trial(torch.div, inputs, {"in_place": side}))


@pytest.mark.parametrize("side", ["lhs", "rhs"])
def test_one_gradient_added_to_an_old_one(kiln, side):
    inputs = {"lhs": torch.randn(3, 1, 67), "rhs": torch.randn(5, 1), "grad_out": torch.randn(3, 5, 67)}
    inputs[f"old_grad_{side}"] = torch.randn_like(inputs[side])

    def accumulate(x):
        x[side].requires_grad_().grad = x[f"old_grad_{side}"]
        (x["lhs"] / x["rhs"]).backward(x["grad_out"])
        return {"gradient": x[side].grad}

    (gradient,) = kiln.run("div_backward", inputs, gradients=side).values()
    Peer(accumulate, inputs).judge("gradient", gradient, ulps=8)
