"""softmax, the normalisations and cross_entropy."""

import math

import torch
from harness import Allowance, Case, Trial, against_pytorch
from torch.nn import functional


def logits(draw, shape):
    """Far from 0 at times, and at times partly masked."""
    x = draw.normal(shape, mean=draw.choice(0, 0, -300), scale=draw.choice(1, 5))
    return x.masked_fill(draw.uniform(shape) < draw.choice(0, 0, 0.3), -math.inf)


def along_an_axis(function):
    def trial(draw):
        shape = draw.shape()
        axis = draw.choice(-1, draw.axis(shape))
        return Trial(lambda x: function(x, axis), {"input": logits(draw, shape)}, {"axis": axis})

    return trial


def logsumexp(draw):
    shape = draw.shape()
    axes = [axis for axis in range(-len(shape), 0) if draw.flag()] or [0]
    keepdim = draw.flag()
    return Trial(
        lambda x: torch.logsumexp(x, axes, keepdim),
        {"input": logits(draw, shape)},
        {"axes": axes, "keepdim": keepdim},
    )


def by_name(function, inputs, attributes):
    """A trial in which some inputs may be absent."""
    return Trial(lambda *tensors: function(**dict(zip(inputs, tensors, strict=True))), inputs, attributes)


def activations(draw, shape, parameter_shape, names=("weight", "bias")):
    """An input, at times with a large mean, and most of the parameters."""
    inputs = {"input": draw.normal(shape, mean=draw.choice(0, 0, 30), scale=draw.choice(1, 3))}
    return inputs | {name: draw.normal(parameter_shape) for name in names if draw.choice(True, True, False)}


def over_last_axes(function, names, epsilons):
    def trial(draw):
        shape = draw.shape()
        count = draw.choice(1, draw.integer(1, max(len(shape), 1)))
        if shape and math.prod(shape[-count:]) == 1:
            shape = (*shape[:-1], 3)  # One element's gradients are 0, and PyTorch's are rounding noise.
        inputs = activations(draw, shape, shape[-count:], names)
        attributes = draw.choice(*epsilons)
        axis = {} if count == 1 or "weight" in inputs else {"axis": -count}
        return by_name(
            lambda **given: function(normalized_shape=shape[-count:], **given, **attributes),
            inputs,
            attributes | axis,
        )

    return trial


def pixels(draw):
    return () if draw.edge == "least_rank" else draw.choice((), draw.shape(1, 2, 400), draw.shape(1, 2, 400))


def group_norm(draw):
    groups = draw.integer(1, 4)
    # PyTorch's gradients are rounding noise for a group of one element, and NaN for one of no pixels.
    channels = groups * 3 * draw.size(4)
    shape = (2 * draw.size(3), channels, *(max(size, 1) for size in pixels(draw)))
    inputs = activations(draw, shape, (channels,))
    if "weight" not in inputs:
        inputs.pop("bias", None)  # PyTorch's backward fails on a bias alone.
    eps = draw.choice(1e-5, 0.1)
    return by_name(
        lambda **given: functional.group_norm(num_groups=groups, eps=eps, **given),
        inputs,
        {"groups": groups, "eps": eps},
    )


def batch_norm(training):
    def trial(draw):
        channels = draw.size(20)
        inputs = activations(draw, (3 * draw.size(6), channels, *pixels(draw)), (channels,))
        if not training or draw.choice(True, True, False):
            inputs |= {
                "running_mean": draw.normal((channels,)),
                "running_var": draw.uniform((channels,), 0.5, 2),
            }
        attributes = {"training": training, "momentum": draw.choice(0.1, 0.75), "eps": draw.choice(1e-5, 0.1)}

        def function(running_mean=None, running_var=None, **given):
            mean, var = (None if x is None else x.clone() for x in (running_mean, running_var))
            out = functional.batch_norm(running_mean=mean, running_var=var, **given, **attributes)
            updated = (
                {"new_running_mean": mean, "new_running_var": var} if training and mean is not None else {}
            )
            return {"out": out} | updated

        return by_name(function, inputs, attributes)

    return trial


def cross_entropy(probabilities):
    def trial(draw):
        classes = draw.size(draw.choice(10, 700))
        batch = () if draw.edge == "least_rank" else (draw.size(40),)
        further = draw.choice((), (), draw.shape(1, 2, 30)) if batch else ()
        shape = (*batch, classes, *further)
        attributes = {
            "reduction": draw.choice("mean", "sum", "none"),
            "label_smoothing": draw.choice(0.0, 0.0, 0.2),
        }
        if probabilities:
            target = draw.uniform(shape) / max(classes / 2, 1)
        else:
            attributes["ignore_index"] = draw.choice(-100, 1)
            target = draw.integers(batch + further, 0, classes - 1, draw.choice(torch.int64, torch.int32))
            target = target.masked_fill(draw.uniform(target.shape) < 0.2, attributes["ignore_index"])
        inputs = {"input": draw.normal(shape, mean=draw.choice(0, -300), scale=3), "target": target}
        inputs |= {"weight": draw.uniform((classes,), 0.5, 2)} if draw.flag() else {}

        def function(target, **given):
            return functional.cross_entropy(
                target=target if probabilities else target.long(), **given, **attributes
            )

        return by_name(function, inputs, attributes)

    return trial


NO_CHANNELS = "PyTorch refuses an input with no channels."
SERIAL_SUMS = Allowance(
    1024,
    "PyTorch adds a channel up serially in f64, whatever its type, so its f64 result is the less exact.",
    dtypes=("f64",),
)

test_ops = against_pytorch(
    [
        Case("softmax", along_an_axis(torch.softmax)),
        Case("log_softmax", along_an_axis(torch.log_softmax)),
        Case("logsumexp", logsumexp),
        Case("layer_norm", over_last_axes(functional.layer_norm, ("weight", "bias"), [{}, {"eps": 0.1}])),
        Case("rms_norm", over_last_axes(functional.rms_norm, ("weight",), [{"eps": 1e-6}, {"eps": 0.1}])),
        Case("group_norm", group_norm),
        Case(
            "batch_norm",
            batch_norm(training=True),
            label="training",
            allowances=(SERIAL_SUMS,),
            differs_at_edges=NO_CHANNELS,
        ),
        Case(
            "batch_norm",
            batch_norm(training=False),
            label="inference",
            differs_at_edges=NO_CHANNELS,
        ),
        Case("cross_entropy", cross_entropy(probabilities=False), label="classes"),
        Case("cross_entropy", cross_entropy(probabilities=True), label="probabilities"),
    ]
)
