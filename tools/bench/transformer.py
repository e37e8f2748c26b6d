"""What a small transformer spends its time on. A backward gets what its forward would have saved."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from .optional import gguf, jax, jnp
from .workload import Shape, Tensors, Workload, normal, words


def of_one_tensor(
    op: str, shape: Shape, with_torch: Callable[[Any], Any], with_jax: Callable[[Any], Any], *attributes: str
) -> Workload:
    """An op from `input` to `out`."""
    forms = ([lambda x: [with_torch(x)]], [lambda x: [with_jax(x)]])
    size = ", ".join([words(shape), *attributes])
    return Workload(op, size, partial(normal, input=shape), ["out"], *forms, attributes=attributes)


def gelu(shape: Shape) -> Workload:
    """The exact form."""
    return of_one_tensor("gelu", shape, functional.gelu, lambda x: jax.nn.gelu(x, approximate=False))


def column_sums(shape: Shape) -> Workload:
    """As for a bias's gradient."""
    return of_one_tensor("sum", shape, lambda x: x.sum(0), lambda x: x.sum(0), "axes=0")


def transpose(shape: Shape) -> Workload:
    """Into dense memory."""
    return of_one_tensor("transpose", shape, lambda x: x.T.contiguous(), lambda x: x.T)


def scatter_add(rows: int, width: int, places: int) -> Workload:
    """As for an embedding's gradient: several rows go to each place."""

    def inputs() -> Tensors:
        x = normal(input=(places, width), src=(rows, width))
        return {**x, "index": np.random.default_rng(0).integers(0, places, rows)}

    return Workload(
        "scatter_add",
        f"{words((rows, width))} into {places} rows",
        inputs,
        ["out"],
        [
            lambda x, src, index: [x.index_add(0, index, src)],
            lambda x, src, index: [x.scatter_add(0, index[:, None].expand(src.shape), src)],
        ],
        [lambda x, src, index: [x.at[index].add(src)]],
    )


def linear(shape: Shape, outputs: int) -> Workload:
    """With a bias."""
    return Workload(
        "linear",
        f"{words(shape)} to {outputs}",
        partial(normal, input=shape, weight=(outputs, shape[-1]), bias=(outputs,)),
        ["out"],
        [lambda *operands: [functional.linear(*operands)]],
        [lambda x, weight, bias: [x @ weight.T + bias]],
        flops=2 * math.prod(shape) * outputs,
    )


def layer_norm_backward(rows: int, width: int) -> Workload:
    """Kiln takes no saved statistics, and computes them again."""

    def inputs() -> Tensors:
        x = normal(input=(rows, width), weight=(width,), bias=(width,), grad_out=(rows, width))
        variance = x["input"].var(-1, keepdims=True)
        return {
            **x,
            "mean": x["input"].mean(-1, keepdims=True),
            "rstd": 1 / np.sqrt(variance + np.float32(1e-5)),
        }

    def native(x: Any, weight: Any, bias: Any, grad: Any, mean: Any, rstd: Any) -> Any:
        return torch.ops.aten.native_layer_norm_backward(
            grad, x, [width], mean, rstd, weight, bias, [True] * 3
        )

    def formula(x: Any, weight: Any, _: Any, grad: Any, mean: Any, rstd: Any) -> list[Any]:
        unit, slope = (x - mean) * rstd, grad * weight
        along = (slope * unit).mean(-1)[:, None]
        return [(slope - slope.mean(-1)[:, None] - unit * along) * rstd, (grad * unit).sum(0), grad.sum(0)]

    outputs = ["grad_input", "grad_weight", "grad_bias"]
    return Workload("layer_norm_backward", words((rows, width)), inputs, outputs, [native], [formula])


def attention_backward(shape: Shape) -> Workload:
    """Causal."""

    def inputs() -> Tensors:
        x = normal(q=shape, k=shape, v=shape, grad_out=shape)
        operands = (torch.tensor(x[name]) for name in "qkv")
        saved = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*operands, 0.0, True)
        return {**x, "out": saved[0].contiguous().numpy(), "logsumexp": saved[1].contiguous().numpy()}

    def with_torch(q: Any, k: Any, v: Any, grad: Any, out: Any, total: Any) -> Any:
        flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
        return flash(grad, q, k, v, out, total, 0.0, True)

    def with_jax(q: Any, k: Any, v: Any, grad: Any, out: Any, total: Any) -> list[Any]:
        scale = 1 / math.sqrt(shape[-1])
        shares = jnp.where(jnp.tri(shape[-2], dtype=bool), jnp.exp(q @ k.mT * scale - total[..., None]), 0)
        slopes = shares * (grad @ v.mT - (grad * out).sum(-1, keepdims=True)) * scale
        return [slopes @ k, slopes.mT @ q, shares.mT @ grad]

    return Workload(
        "attention_backward",
        f"{words(shape)}, causal",
        inputs,
        ["grad_q", "grad_k", "grad_v"],
        [with_torch],
        [with_jax],
        attributes=["causal=true"],
        flops=5 * math.prod(shape) * shape[-2],
    )


def cross_entropy(rows: int, classes: int) -> Workload:
    """The mean."""

    def inputs() -> Tensors:
        return {
            **normal(input=(rows, classes)),
            "target": np.random.default_rng(0).integers(0, classes, rows),
        }

    return Workload(
        "cross_entropy",
        words((rows, classes)),
        inputs,
        ["out"],
        [lambda x, target: [functional.cross_entropy(x, target)]],
        [lambda x, target: [(jax.nn.logsumexp(x, -1) - x[jnp.arange(rows), target]).mean()]],
    )


def adamw(size: int) -> Workload:
    """The tenth step, with PyTorch's defaults. PyTorch works in place, as kiln does."""
    step, rate, decay, first, second, eps = 10, 1e-3, 1e-2, 0.9, 0.999, 1e-8
    steps = [torch.tensor(float(step))]

    def inputs() -> Tensors:
        x = normal(weight=(size,), grad=(size,), exp_avg=(size,), exp_avg_sq=(size,))
        return {**x, "exp_avg_sq": np.square(x["exp_avg_sq"])}

    def formula(weight: Any, grad: Any, mean: Any, square: Any) -> list[Any]:
        mean, square = first * mean + (1 - first) * grad, second * square + (1 - second) * grad * grad
        change = mean / (1 - first**step) / ((square / (1 - second**step)) ** 0.5 + eps)
        return [weight * (1 - rate * decay) - rate * change, mean, square]

    def in_place(weight: Any, grad: Any, mean: Any, square: Any) -> list[Any]:
        updated = formula(weight, grad, mean, square)
        return [old.copy_(new) for old, new in zip((weight, mean, square), updated, strict=True)]

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def fused(weight: Any, grad: Any, mean: Any, square: Any) -> list[Any]:
        settings = {"lr": rate, "beta1": first, "beta2": second, "weight_decay": decay, "eps": eps}
        torch.ops.aten._fused_adamw_(
            [weight], [grad], [mean], [square], [], steps, **settings, amsgrad=False, maximize=False
        )
        return [weight, mean, square]

    def untraced(*operands: Any) -> Any:
        """torch.compile fails on the fused op, and ignores `disable` on the function that it is given."""
        return fused(*operands)

    outputs = ["out", "new_exp_avg", "new_exp_avg_sq"]
    return Workload(
        "adamw", words((size,)), inputs, outputs, [untraced, in_place], [formula], [f"step={step}"]
    )


def q4_0_product(outputs: int, width: int) -> Workload:
    """The peers multiply by the same weights in f32."""

    def quantize(weight: Any) -> Any:
        return gguf.quantize(weight, gguf.GGMLQuantizationType.Q4_0)

    def inputs() -> Tensors:
        x = normal(input=(width,), weight=(outputs, width))
        return {**x, "weight": gguf.dequantize(quantize(x["weight"]), gguf.GGMLQuantizationType.Q4_0)}

    forms = [lambda x, weight: [weight @ x]]
    return Workload(
        "quantized_linear",
        f"{words((outputs, width))} in Q4_0",
        inputs,
        ["out"],
        forms,
        forms,
        for_kiln=lambda x: {**x, "weight": quantize(x["weight"])},
    )
