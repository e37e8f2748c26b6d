"""The pointwise ops against PyTorch."""

from functools import partial

import pytest
import torch
from harness import Case, Draw, Peer, Trial, against_pytorch
from support import DTYPES, FLOATS, INTEGERS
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
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
# For each, the choices of each attribute.
UNARY = {
    **{op: {} for op in ["neg", "abs", "exp", "log", "sqrt", "rsqrt", "sin", "cos", "tanh", "erf"]},
    **{op: {} for op in ["sigmoid", "relu", "silu"]},
    "leaky_relu": {"negative_slope": (0.01, 0.2, -3)},
    "gelu": {"approximate": ("none", "tanh")},
    "softplus": {"beta": (1, 0.5, 3), "threshold": (20, 2)},
    "clamp": {"min": (-1, 0, 4), "max": (None, 2)},
}
NUMBERS = (*FLOATS, *INTEGERS)
SPECIAL = [-torch.inf, -100, -20, -1, -0.0, 0, 1, 2, 20, 80, torch.inf, torch.nan]


def function_of(op, attributes):
    return partial(getattr(functional, op, None) or getattr(torch, op), **attributes)


def unary(op, draw):
    attributes = {name: draw.choice(*options) for name, options in UNARY[op].items()}
    if op == "clamp" and not draw.dtype.is_signed:
        attributes["min"] = None if attributes["max"] else 1
    x = draw.normal(draw.shape(), scale=2)
    return Trial(
        function_of(op, attributes), {"input": x.abs() if op in ("log", "sqrt", "rsqrt") else x}, attributes
    )


def operands(draw):
    shape = draw.shape()
    return {name: draw.normal(draw.narrowed(shape), mean=1) for name in ("lhs", "rhs")}


def integer_arithmetic(op, draw):
    lhs, rhs = operands(draw).values()
    if op == "div":
        return Trial(partial(torch.div, rounding_mode="trunc"), {"lhs": lhs * 11, "rhs": rhs + (rhs == 0)})
    return Trial(BINARY[op], {"lhs": lhs, "rhs": rhs * 11})


def comparison(op, draw):
    inputs = {name: x.round() if x.is_floating_point() else x for name, x in operands(draw).items()}
    return Trial(getattr(torch, op), inputs)


def swiglu(draw):
    return Trial(lambda gate, value: functional.silu(gate) * value, operands(draw))


def where(draw):
    inputs = operands(draw)
    shape = draw.narrowed(torch.broadcast_shapes(*(x.shape for x in inputs.values())))
    return Trial(torch.where, {"condition": draw.normal(shape, dtype=torch.bool), **inputs})


def binary(op, draw):
    lhs, rhs = operands(draw).values()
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
        *(Case(op, partial(integer_arithmetic, op), tuple(INTEGERS), label="integers") for op in BINARY),
        *(
            Case(op, partial(unary, op), NUMBERS if op in ("neg", "abs", "relu", "clamp") else tuple(FLOATS))
            for op in UNARY
        ),
        *(Case(op, partial(comparison, op), tuple(DTYPES)) for op in COMPARISONS),
        Case("swiglu", swiglu),
        Case("where", where, tuple(DTYPES)),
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


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        *((op, {}) for op in UNARY if op != "clamp"),
        ("gelu", {"approximate": "tanh"}),
        ("clamp", {"min": 0, "max": 2}),
    ],
    ids=str,
)
def test_unary_kinks_and_extremes(reference, op, attributes):
    """One element at a time is judged, so that a large result hides no error in a small one."""
    inputs = {"input": torch.tensor(SPECIAL), "grad_out": torch.ones(len(SPECIAL))}
    x = inputs["input"].double().requires_grad_()
    out = function_of(op, attributes)(x)
    out.sum().backward()
    close = partial(torch.testing.assert_close, rtol=1e-6, atol=1e-7, equal_nan=True)
    close(reference.run(op, inputs, **attributes)["out"], out.float())
    close(reference.run(f"{op}_backward", inputs, **attributes)["grad_input"], x.grad.float())


@pytest.mark.parametrize("source", DTYPES)
def test_cast(reference, source):
    """Values that every type holds once truncated. The IR's own tests cover rounding and saturation."""
    x = torch.tensor([0, 0.75, 1, 3.1415926, 127]).to(DTYPES[source])
    for name, dtype in DTYPES.items():
        torch.testing.assert_close(
            reference.run("cast", {"input": x}, dtype=name)["out"], x.to(dtype), rtol=0, atol=0
        )
    if source in FLOATS:
        gradient = reference.run("cast_backward", {"input": x, "grad_out": x.half()}, dtype="f16")[
            "grad_input"
        ]
        torch.testing.assert_close(gradient, x.half().to(x.dtype), rtol=0, atol=0)
