"""What is timed. A workload is an op, its inputs, and the same computation for each peer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from numpy.typing import NDArray

from . import gated_delta

Tensors = dict[str, NDArray[np.float32]]
Form = Callable[..., Sequence[Any]]  # From the inputs to the outputs, both in order.


@dataclass(frozen=True)
class Workload:
    """A peer may have several forms of the computation, and is credited with its fastest."""

    op: str
    size: str
    inputs: Callable[[], Tensors]
    outputs: Sequence[str]
    torch_forms: Sequence[Form]
    jax_forms: Sequence[Form]
    attributes: Sequence[str] = ()
    flops: int = 0  # Left at 0 where only memory limits it.

    @property
    def name(self) -> str:
        """What a filter is matched against."""
        return f"{self.op}, {self.size}"


def normal(**shapes: tuple[int, ...]) -> Tensors:
    """Seeded, and normally distributed."""
    generator = np.random.default_rng(0)
    return {name: generator.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def ln_scale_backward(power: int) -> Workload:
    """Two products."""
    shape = (2**power,)
    forms = [lambda x, scale, grad: (grad * scale, grad * x)]
    inputs = partial(normal, input=shape, scale=shape, grad_out=shape)
    return Workload("ln_scale_backward", f"2^{power}", inputs, ["grad_x", "grad_scale"], forms, forms)


def smooth_l1(power: int) -> Workload:
    """A reduction to one number."""

    def formula(xp: ModuleType, prediction: Any, target: Any) -> list[Any]:
        distance = xp.abs(prediction - target)
        return [xp.where(distance < 1, 0.5 * distance * distance, distance - 0.5).mean()]

    return Workload(
        "smooth_l1",
        f"2^{power}",
        partial(normal, prediction=(2**power,), target=(2**power,)),
        ["out"],
        [
            lambda prediction, target: [torch.nn.functional.smooth_l1_loss(prediction, target)],
            partial(formula, torch),
        ],
        [partial(formula, jnp)],
    )


def mul_backward(batch: int, rows: int, columns: int) -> Workload:
    """The right operand is broadcast, so its gradient is a sum."""
    shape = (batch, rows, columns)
    forms = [
        lambda lhs, rhs, grad: (grad * rhs, (grad * lhs).sum((0, 2))[:, None]),
        lambda lhs, rhs, grad: (grad * rhs, (grad * lhs).sum(2).sum(0)[:, None]),
    ]
    inputs = partial(normal, lhs=shape, rhs=(rows, 1), grad_out=shape)
    size = f"{batch}x{rows}x{columns} by {rows}x1"
    return Workload("mul_backward", size, inputs, ["grad_lhs", "grad_rhs"], forms, forms)


def conv2d_backward(batch: int, channels: int, height: int, width: int, filters: int) -> Workload:
    """3x3, with padding 1."""

    def with_torch(layout: torch.memory_format, *operands: torch.Tensor) -> list[torch.Tensor]:
        x, weight, grad = (operand.contiguous(memory_format=layout) for operand in operands)
        gradients = torch.ops.aten.convolution_backward(
            grad, x, weight, [filters], [1, 1], [1, 1], [1, 1], False, [0, 0], 1, [True] * 3
        )
        return [gradient.contiguous() for gradient in gradients]

    def with_jax(x: jax.Array, weight: jax.Array, grad: jax.Array) -> list[jax.Array]:
        _, backward = jax.vjp(partial(jax.lax.conv, window_strides=(1, 1), padding="SAME"), x, weight)
        return [*backward(grad), grad.sum((0, 2, 3))]

    return Workload(
        "conv2d_backward",
        f"{batch}x{channels}x{height}x{width} to {filters}, 3x3",
        partial(
            normal,
            input=(batch, channels, height, width),
            weight=(filters, channels, 3, 3),
            grad_out=(batch, filters, height, width),
        ),
        ["grad_input", "grad_weight", "grad_bias"],
        [partial(with_torch, torch.contiguous_format), partial(with_torch, torch.channels_last)],
        [with_jax],
        attributes=["padding=1"],
        flops=2 * 2 * 9 * batch * channels * height * width * filters,
    )


def gated_delta_rule(heads: int, tokens: int, width: int) -> Workload:
    """The keys and gates are squashed as a model squashes them: otherwise the state overflows."""

    def inputs() -> Tensors:
        vectors, gates = (heads, tokens, width), (heads, tokens)
        x = normal(
            q=vectors, k=vectors, v=vectors, beta=gates, log_decay=gates, initial=(heads, width, width)
        )
        x["k"] /= np.linalg.norm(x["k"], axis=-1, keepdims=True)
        x["beta"] = np.reciprocal(np.exp(-x["beta"]) + np.float32(1))
        x["log_decay"] = -np.log1p(np.exp(x["log_decay"] - 3))
        return x

    chunk_sizes = (32, 64)
    return Workload(
        "gated_delta",
        f"{heads} heads, {tokens} tokens, {width} by {width}",
        inputs,
        ["out", "state"],
        [partial(gated_delta.torch_chunked, size) for size in chunk_sizes],
        [gated_delta.jax_scan, *(partial(gated_delta.jax_chunked, size) for size in chunk_sizes)],
        # Each token costs each element of the state a product and three FMAs: four slots of two operations.
        flops=8 * heads * tokens * width * width,
    )


SMALL_CONVOLUTION = conv2d_backward(1, 16, 64, 48, filters=48)

WORKLOADS = [
    ln_scale_backward(22),
    smooth_l1(22),
    mul_backward(16, 512, 512),
    SMALL_CONVOLUTION,
    conv2d_backward(8, 64, 56, 56, filters=64),
    gated_delta_rule(16, 1024, 128),
]
