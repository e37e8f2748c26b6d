"""The founding ops as workloads, at any size."""

from __future__ import annotations

import math
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from . import gated_delta
from .optional import jax, jnp
from .workload import Shape, Tensors, Workload, normal, words


def ln_scale_backward(size: int) -> Workload:
    """Two products."""
    shape = (size,)
    forms = [lambda x, scale, grad: (grad * scale, grad * x)]
    inputs = partial(normal, input=shape, scale=shape, grad_out=shape)
    outputs = ["grad_x", "grad_scale"]
    return Workload(
        "ln_scale_backward", words(shape), inputs, outputs, forms, forms, own_kernel="ln_scale_backward.kir"
    )


def smooth_l1(size: int) -> Workload:
    """A reduction to one number."""

    def formula(xp: ModuleType, prediction: Any, target: Any) -> list[Any]:
        distance = xp.abs(prediction - target)
        return [xp.where(distance < 1, 0.5 * distance * distance, distance - 0.5).mean()]

    return Workload(
        "smooth_l1",
        words((size,)),
        partial(normal, prediction=(size,), target=(size,)),
        ["out"],
        [lambda prediction, target: [functional.smooth_l1_loss(prediction, target)], partial(formula, torch)],
        [partial(formula, jnp)],
        own_kernel="smooth_l1.kir",
    )


def mul_backward(shape: Shape, stretched: Shape) -> Workload:
    """The right operand is broadcast, so its gradient is a sum."""
    padded = (1,) * (len(shape) - len(stretched)) + stretched
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)

    def at_once(lhs: Any, rhs: Any, grad: Any) -> list[Any]:
        return [grad * rhs, (grad * lhs).sum(axes).reshape(stretched)]

    def axis_by_axis(lhs: Any, rhs: Any, grad: Any) -> list[Any]:
        total = grad * lhs
        for axis in reversed(axes):
            total = total.sum(axis)
        return [grad * rhs, total.reshape(stretched)]

    forms = [at_once, axis_by_axis][: len(axes)]
    inputs = partial(normal, lhs=shape, rhs=stretched, grad_out=shape)
    size = f"{words(shape)} by {words(stretched)}"
    return Workload("mul_backward", size, inputs, ["grad_lhs", "grad_rhs"], forms, forms)


def convolution(
    backward: bool, shape: Shape, filters: int, kernel: int = 3, stride: int = 1, groups: int = 1
) -> Workload:
    """Padded by half the kernel."""
    batch, channels, *image = shape
    padding = kernel // 2
    weight_shape = (filters, channels // groups, kernel, kernel)
    out_shape = (batch, filters, *((side - 1) // stride + 1 for side in image))
    geometry = ([stride] * 2, [padding] * 2, [1, 1], False, [0, 0], groups)

    def with_torch(layout: torch.memory_format, *operands: torch.Tensor) -> list[torch.Tensor]:
        x, weight, *grad = (operand.contiguous(memory_format=layout) for operand in operands)
        if not backward:
            return [torch.ops.aten.convolution(x, weight, None, *geometry).contiguous()]
        gradients = torch.ops.aten.convolution_backward(*grad, x, weight, [filters], *geometry, [True] * 3)
        return [gradient.contiguous() for gradient in gradients]

    def with_jax(x: jax.Array, weight: jax.Array, *grad: jax.Array) -> list[jax.Array]:
        forward = partial(
            jax.lax.conv_general_dilated,
            window_strides=[stride] * 2,
            padding=[(padding, padding)] * 2,
            feature_group_count=groups,
        )
        out, gradients = jax.vjp(forward, x, weight)
        return [*gradients(grad[0]), grad[0].sum((0, 2, 3))] if backward else [out]

    settings = "".join(f", {name} {n}" for name, n in (("stride", stride), ("groups", groups)) if n > 1)
    return Workload(
        "conv2d_backward" if backward else "conv2d",
        f"{words(shape)} to {filters}, {kernel}x{kernel}{settings}",
        partial(normal, input=shape, weight=weight_shape, **({"grad_out": out_shape} if backward else {})),
        ["grad_input", "grad_weight", "grad_bias"] if backward else ["out"],
        [partial(with_torch, torch.contiguous_format), partial(with_torch, torch.channels_last)],
        [with_jax],
        attributes=[f"padding={padding}", f"stride={stride}", f"groups={groups}"],
        flops=(4 if backward else 2) * math.prod(out_shape) * math.prod(weight_shape[1:]),
        # As kiln's `suits_winograd` decides, for any image that is large enough to time.
        winograd=kernel == 3 and stride == 1 and min(channels, filters) // groups >= 12,
    )


conv2d = partial(convolution, False)
conv2d_backward = partial(convolution, True)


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

    chunk_sizes = {max(size for size in range(1, most + 1) if tokens % size == 0) for most in (32, 64)}
    torch_forms = [partial(gated_delta.torch_chunked, size) for size in chunk_sizes]
    return Workload(
        "gated_delta",
        f"{heads}x{tokens}, {width} by {width}",
        inputs,
        ["out", "state"],
        [gated_delta.torch_one_token] if tokens == 1 else torch_forms,
        [gated_delta.jax_scan, *(partial(gated_delta.jax_chunked, size) for size in chunk_sizes)],
        # Each token costs each element of the state a product and three FMAs: four slots of two operations.
        flops=8 * heads * tokens * width * width,
        own_kernel="gated_delta.kir",
    )


def matmul(rows: int, depth: int, columns: int, batch: Shape = (), transposed: bool = False) -> Workload:
    """The right operand may be stored transposed."""
    forms = [lambda lhs, rhs: [lhs @ (rhs.mT if transposed else rhs)]]
    size = " of ".join(words(shape) for shape in (batch, (rows, depth, columns)) if shape)
    right = (columns, depth) if transposed else (depth, columns)
    return Workload(
        "matmul",
        size + ", transposed" * transposed,
        partial(normal, lhs=(*batch, rows, depth), rhs=(*batch, *right)),
        ["out"],
        forms,
        forms,
        attributes=["transpose_rhs=true"] * transposed,
        flops=2 * math.prod(batch) * rows * depth * columns,
    )


def softmax(shape: Shape, axis: int = -1) -> Workload:
    """Along any axis."""
    return Workload(
        "softmax",
        words(shape) + (f", axis {axis}" if axis != -1 else ""),
        partial(normal, input=shape),
        ["out"],
        [lambda x: [torch.softmax(x, axis)]],
        [lambda x: [jax.nn.softmax(x, axis)]],
        attributes=[f"axis={axis}"],
    )


def jax_layer_norm(x: jax.Array, weight: jax.Array, bias: jax.Array) -> jax.Array:
    """Over the last axis."""
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * weight + bias


def layer_norm(rows: int, width: int) -> Workload:
    """With a weight and a bias."""
    return Workload(
        "layer_norm",
        words((rows, width)),
        partial(normal, input=(rows, width), weight=(width,), bias=(width,)),
        ["out"],
        [lambda x, weight, bias: [functional.layer_norm(x, (width,), weight, bias)]],
        [lambda *operands: [jax_layer_norm(*operands)]],
    )


def jax_attention(causal: bool, q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    """The heads are the second axis."""
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    if causal:
        scores = jnp.where(jnp.tri(q.shape[-2], k.shape[-2], dtype=bool), scores, -jnp.inf)
    return jax.nn.softmax(scores) @ v


def attention(shape: Shape, causal: bool, keys: int = 0) -> Workload:
    """There are as many keys as queries, unless their number is given."""
    cache = (*shape[:2], keys or shape[2], shape[3])
    return Workload(
        "attention",
        f"{words(shape)}{', causal' * causal}{f', {keys} keys' if keys else ''}",
        partial(normal, q=shape, k=cache, v=cache),
        ["out"],
        [lambda q, k, v: [functional.scaled_dot_product_attention(q, k, v, is_causal=causal)]],
        [lambda q, k, v: [jax_attention(causal, q, k, v)]],
        attributes=["causal=true"] * causal,
        flops=(2 if causal else 4) * math.prod(shape) * cache[2],
    )
