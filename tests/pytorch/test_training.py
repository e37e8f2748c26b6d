"""Losses, dropout and optimisers against PyTorch."""

from functools import partial

from harness import Case, Trial, against_pytorch
from torch.nn import functional


def smooth_l1(draw):
    shape = draw.shape(elements=100_000)
    attributes = {"beta": draw.choice(0, 0.25, 1, 2.5), "reduction": draw.choice("none", "sum", "mean")}
    inputs = {"prediction": draw.normal(shape, scale=0.5), "target": draw.normal(shape, scale=0.5)}
    return Trial(partial(functional.smooth_l1_loss, **attributes), inputs, attributes)


test_ops = against_pytorch(
    [Case("smooth_l1", smooth_l1, differs_at_edges="The mean of no elements is an error, not NaN.")]
)
