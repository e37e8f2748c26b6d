"""Losses, dropout and optimisers against PyTorch."""

from functools import partial

import numpy as np
import torch
from harness import Allowance, Case, Trial, against_pytorch
from torch.nn import functional


def regression(function, prediction, options, draw):
    shape = draw.shape(elements=100_000)
    attributes = {name: draw.choice(*choices) for name, choices in options.items()}
    attributes["reduction"] = draw.choice("none", "sum", "mean")
    inputs = {prediction: draw.normal(shape, scale=0.5), "target": draw.normal(shape, scale=0.5)}
    return Trial(partial(function, **attributes), inputs, attributes)


def bce_with_logits(draw):
    shape = draw.shape()
    reduction = draw.choice("none", "sum", "mean")
    factors = {
        name: draw.uniform(draw.narrowed(shape), 0, 3) for name in ("weight", "pos_weight") if draw.flag()
    }

    def function(x, target, *given):
        return functional.binary_cross_entropy_with_logits(
            x, target, reduction=reduction, **dict(zip(factors, given, strict=True))
        )

    inputs = {"input": draw.normal(shape, scale=3), "target": draw.uniform(shape), **factors}
    return Trial(function, inputs, {"reduction": reduction})


def philox(counter, key):
    """Philox4x32-10. Each word is a number or an array."""
    low = 2**32 - 1
    a, b, c, d = (np.asarray(word, dtype=np.uint64) for word in counter)
    for turn in range(10):
        key0, key1 = (key[0] + turn * 0x9E3779B9) & low, (key[1] + turn * 0xBB67AE85) & low
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (second >> 32) ^ b ^ key0, second & low, (first >> 32) ^ d ^ key1, first & low
    return a, b, c, d


def test_philox_gives_the_known_answers_of_random123():
    assert philox([0] * 4, [0] * 2) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox([2**32 - 1] * 4, [2**32 - 1] * 2) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)
    digits_of_pi = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], [0xA4093822, 0x299F31D0]
    assert philox(*digits_of_pi) == (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1)


def dropout(draw):
    """The mask is the one that docs/ops.md describes."""
    p, training = draw.choice(0.1, 0.1, 0.5, 0.9, 0, 1), draw.integer(0, 7) > 0

    def function(x, seed, offset=0):
        i = np.arange(x.numel())
        key, stream = (divmod(int(value) % 2**64, 2**32)[::-1] for value in (seed, offset))
        words = np.choose(i // 64 % 4, philox([i // 256 * 64 + i % 64, 0, *stream], key))
        kept = torch.from_numpy(words >= int(p * 2**32)).reshape(x.shape)
        return x * kept * (1 / (1 - p) if p < 1 else 0) if training else x * 1

    inputs = {"input": draw.normal(draw.shape())}
    for name in ["seed", "offset"][: draw.integer(1, 2)]:
        inputs[name] = draw.integers((), -(2**62), 2**62, draw.choice(torch.int64, torch.int32))
    return Trial(function, inputs, {"p": p, "training": training})


def optimiser_trial(draw, optimiser, states, attributes, options):
    shape = draw.shape()
    inputs = {name: draw.normal(shape) for name in ("weight", "grad", *states)}
    inputs = {name: x.abs() + 0.01 if name.endswith("_sq") else x for name, x in inputs.items()}
    inputs["lr"] = torch.tensor(draw.choice(0.5, 0.03), dtype=draw.choice(torch.float32, torch.float64))
    inputs["step"] = torch.tensor(
        draw.choice(1, 2, 30, 100_000), dtype=draw.choice(torch.int64, torch.float32)
    )

    def function(weight, grad, *rest):
        *tensors, lr, step = rest
        weight.grad = grad
        stepper = optimiser([weight], lr=lr.item(), **options)
        if optimiser is torch.optim.AdamW or step > 1:
            stepper.state[weight] = dict(zip(states, tensors, strict=True), step=step.float() - 1)
        stepper.step()
        return {"out": weight, **{f"new_{name}": stepper.state[weight][name] for name in states}}

    return Trial(function, inputs, attributes)


def sgd(draw):
    attributes = {
        "momentum": draw.choice(0, 0.5, 0.9),
        "dampening": draw.choice(0, 0.2),
        "weight_decay": draw.choice(0, 0.1),
        "maximize": draw.flag(),
    }
    attributes["nesterov"] = attributes["momentum"] > 0 and attributes["dampening"] == 0 and draw.flag()
    return optimiser_trial(
        draw, torch.optim.SGD, ["momentum_buffer"] if attributes["momentum"] else [], attributes, attributes
    )


def adamw(draw):
    betas, amsgrad = draw.choice((0.9, 0.999), (0.0, 0.95)), draw.flag()
    shared = {
        "eps": draw.choice(1e-8, 0.1),
        "weight_decay": draw.choice(0, 0.01, 0.3),
        "maximize": draw.flag(),
    }
    states = ["exp_avg", "exp_avg_sq", "max_exp_avg_sq"][: 2 + amsgrad]
    attributes = {"beta1": betas[0], "beta2": betas[1], **shared}
    return optimiser_trial(
        draw, torch.optim.AdamW, states, attributes, {"betas": betas, "amsgrad": amsgrad, **shared}
    )


CANCELS = Allowance(64, "PyTorch's own 1 - beta^step cancels in f64.", outputs=("out",), dtypes=("f64",))
test_ops = against_pytorch(
    [
        Case(
            "smooth_l1",
            partial(regression, functional.smooth_l1_loss, "prediction", {"beta": (0, 0.25, 1, 2.5)}),
            differs_at_edges="The mean of no elements is an error, not NaN.",
        ),
        Case("huber", partial(regression, functional.huber_loss, "input", {"delta": (0.25, 1, 2.5)})),
        Case("mse", partial(regression, functional.mse_loss, "input", {})),
        Case("bce_with_logits", bce_with_logits),
        Case("dropout", dropout),
        Case("sgd", sgd),
        Case("adamw", adamw, allowances=(CANCELS,)),
    ]
)
