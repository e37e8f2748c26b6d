"""Convolution against PyTorch."""

from functools import partial

import pytest
import torch
from harness import Case, Draw, Trial, against_pytorch
from torch.nn import functional


def trial_of(draw, image, weight, attributes, algorithm="fast", bias=True):
    inputs = {"input": draw.normal(image), "weight": draw.normal(weight)}
    if bias:
        inputs["bias"] = draw.normal(weight[:1])

    def convolve(x, w, *rest):
        if weight[1] == 0:  # PyTorch would give no output channels. One input channel of zeros adds nothing.
            x = torch.cat([x, x.new_zeros((*x.shape[:-3], attributes["groups"], *x.shape[-2:]))], -3)
            w = torch.cat([w, w.new_zeros((len(w), 1, *w.shape[2:]))], 1)
        return functional.conv2d(x, w, *rest, **attributes)

    return Trial(convolve, inputs, {**attributes, "algorithm": algorithm})


def conv2d(draw):
    groups = draw.choice(1, 1, 2, 5)
    window = [draw.integer(1, 4), draw.integer(1, 4)]
    stride, padding, dilation = ([draw.integer(lo, 3), draw.integer(lo, 3)] for lo in (1, 0, 1))
    plane = [(taps - 1) * apart + draw.size(16) for taps, apart in zip(window, dilation, strict=True)]
    channels = draw.size(12)
    image = (*draw.shape(0, 1, elements=3), groups * channels, *plane)
    weight = (groups * draw.size(12), channels, *window)
    attributes = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return trial_of(draw, image, weight, attributes, draw.choice("fast", "fast", "serial"), draw.flag())


def conv_transpose2d(draw):
    groups = draw.choice(1, 1, 2, 3)
    usual = draw.integer(0, 3) == 0
    window = [3, 3] if usual else [draw.integer(1, 4), draw.integer(1, 4)]
    stride, dilation = ([1, 1] if usual else [draw.integer(1, 3), draw.integer(1, 3)] for _ in range(2))
    attributes = {
        "stride": stride,
        "dilation": dilation,
        "padding": [
            draw.integer(0, (taps - 1) * apart // 2) for taps, apart in zip(window, dilation, strict=True)
        ],
        "output_padding": [draw.integer(0, max(steps) - 1) for steps in zip(stride, dilation, strict=True)],
        "groups": groups,
    }
    channels, outputs = (draw.size(12) + 11 * usual for _ in range(2))
    inputs = {
        "input": draw.normal(
            (*draw.shape(0, 1, elements=3), groups * channels, draw.size(16), draw.size(16))
        ),
        "weight": draw.normal((groups * channels, outputs, *window)),
    }
    if draw.flag():
        inputs["bias"] = draw.normal((groups * outputs,))
    return Trial(partial(functional.conv_transpose2d, **attributes), inputs, attributes)


NO_CHANNELS = "An input with no channels gives the bias, and a weight with no outputs an empty result."
test_ops = against_pytorch(
    [
        Case("conv2d", conv2d, differs_at_edges=NO_CHANNELS),
        Case("conv_transpose2d", conv_transpose2d, differs_at_edges="Only the batch may be empty."),
    ]
)


@pytest.mark.parametrize(
    ("image", "weight", "attributes"),
    [
        ((2, 3, 17, 19), (5, 3, 3, 3), {"padding": 1}),
        ((1, 19, 9, 35), (21, 19, 1, 1), {}),
        ((1, 5, 8, 8), (5, 1, 3, 3), {"groups": 5, "padding": 4}),
        ((2, 70, 13, 19), (21, 70, 3, 3), {"padding": 1}),
        ((5, 16, 7, 6), (21, 16, 3, 3), {"padding": 1}),
        ((9, 1, 8, 8), (16, 1, 3, 3), {"padding": 1}),
        ((2, 4, 3, 3), (3, 4, 3, 3), {"stride": 5}),
    ],
    ids=["3x3", "1x1", "depthwise", "Winograd", "Winograd on short lines", "short lines", "unused input"],
)
def test_usual_shapes(kiln, image, weight, attributes):
    kiln.hold("conv2d", trial_of(Draw("f32", 1), image, weight, attributes))
