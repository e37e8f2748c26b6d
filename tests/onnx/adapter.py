"""ONNX's operators, composed of kiln's ops.

Each function takes the inputs of a node in order and its attributes by name, and gives its outputs. It may
reshape an array, and read an input that is a setting, but every element of a result comes from kiln.
"""

import functools
import math

import numpy as np
import onnx
from runner import NAMES, LeftOutError

OPERATORS = {}


def operator(*names):
    def register(function):
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def scalar(value, like):
    return np.array(value, like.dtype)


def listed(x):
    return None if x is None else x.tolist()


# Pointwise


def unary(op, kiln, x):
    return kiln.outputs(op, input=x)["out"]


def folded(op, kiln, first, *others):
    if not others:
        return kiln.expand(input=first, shape=list(first.shape))
    return functools.reduce(lambda lhs, rhs: kiln.outputs(op, lhs=lhs, rhs=rhs)["out"], others, first)


for name in ["Neg", "Abs", "Exp", "Log", "Sqrt", "Sin", "Cos", "Tanh", "Erf", "Sigmoid", "Relu", "Softplus"]:
    operator(name)(functools.partial(unary, name.lower()))
for name in ["Add", "Sub", "Mul", "Div", "Min", "Max", "MatMul"]:
    operator(name)(functools.partial(folded, name.lower()))
COMPARISONS = {"Equal": "eq", "Less": "lt", "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge"}
for name, op in (COMPARISONS | {"Sum": "add"}).items():
    operator(name)(functools.partial(folded, op))


@operator("Pow")
def power(kiln, base, exponent):
    if kiln.backend == "vulkan" and base.dtype.kind != "f" and exponent.dtype.kind == "f":
        raise LeftOutError("a truncated `pow`, which is exact only where `fma` is fused")
    common = base.dtype if base.dtype.kind == "f" or exponent.dtype.kind != "f" else exponent.dtype
    return kiln.converted(
        kiln.pow(lhs=kiln.converted(base, common), rhs=kiln.converted(exponent, common)), base.dtype
    )


@operator("LeakyRelu")
def leaky_relu(kiln, x, alpha=0.01):
    return kiln.leaky_relu(input=x, negative_slope=alpha)


@operator("Gelu")
def gelu(kiln, x, approximate="none"):
    return kiln.gelu(input=x, approximate=approximate)


@operator("Swish")
def swish(kiln, x, alpha=1.0):
    return kiln.scaled(kiln.silu(input=kiln.scaled(x, alpha)), 1 / alpha)


@operator("Clip")
def clip(kiln, x, low=None, high=None):
    if low is None and high is None:
        return kiln.expand(input=x, shape=list(x.shape))
    return kiln.clamp(input=x, min=listed(low), max=listed(high))


@operator("Cast")
def cast(kiln, x, to, **_):
    return kiln.cast(input=x, dtype=NAMES[onnx.helper.tensor_dtype_to_np_dtype(to)])


@operator("CastLike")
def cast_like(kiln, x, like, **_):
    return kiln.cast(input=x, dtype=NAMES[like.dtype])


@operator("Where")
def where(kiln, condition, lhs, rhs):
    return kiln.where(condition=condition, lhs=lhs, rhs=rhs)


# Reductions


def reduce(op, kiln, x, axes=None, keepdims=1, noop_with_empty_axes=0):
    axes = axes if isinstance(axes, list) else listed(axes)
    if noop_with_empty_axes and not axes:
        return kiln.outputs(op, input=x[None], axes=0)["out"]
    shape = [
        1 if not axes or axis in axes or axis - x.ndim in axes else size for axis, size in enumerate(x.shape)
    ]
    if op in ("amax", "amin") and x.size == 0:
        # As in PyTorch, an extreme of nothing is an error. ONNX's is the identity, so that is padded on.
        pad = [
            amount
            for size, kept in zip(x.shape[::-1], shape[::-1], strict=True)
            for amount in (0, int(size < kept))
        ]
        x = kiln.pad(input=x, pad=pad, value=-math.inf if op == "amax" else math.inf)
    return kiln.converted(
        kiln.outputs(op, input=x, axes=axes or None, keepdim=bool(keepdims))["out"], x.dtype
    )


REDUCTIONS = {"Sum": "sum", "Mean": "mean", "Max": "amax", "Min": "amin", "LogSumExp": "logsumexp"}
for name, op in REDUCTIONS.items():
    operator(f"Reduce{name}")(functools.partial(reduce, op))


def search(op, kiln, x, axis=0, keepdims=1, select_last_index=0):
    source = kiln.reversed(x, axis) if select_last_index else x
    found = kiln.outputs(op, input=source, axis=axis, keepdim=bool(keepdims))["out"]
    return kiln.sub(lhs=scalar(x.shape[axis] - 1, found), rhs=found) if select_last_index else found


operator("ArgMax")(functools.partial(search, "argmax"))
operator("ArgMin")(functools.partial(search, "argmin"))


@operator("CumSum")
def cumsum(kiln, x, axis, exclusive=0, reverse=0):
    axis = axis.item() % x.ndim
    x = kiln.reversed(x, axis) if reverse else x
    if exclusive:
        x = kiln.pad(input=x, pad=[0, 0] * (x.ndim - 1 - axis) + [1, -1])
    x = kiln.converted(kiln.cumsum(input=x, axis=axis), x.dtype)
    return kiln.reversed(x, axis) if reverse else x


@operator("TopK")
def topk(kiln, x, k, axis=-1, largest=1, **_):
    found = kiln.outputs("topk", input=x, k=k.item(), axis=axis, largest=bool(largest))
    return found["out"], found["indices"]


# Movement


@operator("Transpose")
def transpose(kiln, x, perm=None):
    return kiln.transpose(input=x, axes=perm)


@operator("Slice")
def cut(kiln, x, starts, ends, axes=None, steps=None):
    axes = listed(axes) or list(range(len(starts)))
    return kiln.slice(input=x, axes=axes, start=listed(starts), end=listed(ends), step=listed(steps))


@operator("Concat")
def concat(kiln, *tensors, axis):
    return kiln.joined(tensors, axis)


def by_last_axis(before, after):
    """Padding in PyTorch's order."""
    return [amount for pair in zip(before[::-1], after[::-1], strict=True) for amount in pair]


@operator("Pad")
def pad(kiln, x, pads, value=None, axes=None, mode="constant"):
    before, after = [0] * x.ndim, [0] * x.ndim
    for number, axis in enumerate(listed(axes) or range(x.ndim)):
        before[axis], after[axis] = listed(pads)[number :: len(pads) // 2]
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return kiln.pad(input=x, pad=by_last_axis(before, after), mode=mode, value=listed(value))


@operator("Expand")
def expand(kiln, x, shape):
    return kiln.expand(input=x, shape=list(np.broadcast_shapes(x.shape, listed(shape))))


def from_the_start(kiln, indices, size):
    """ONNX's negative indices count from the end, and kiln's, like PyTorch's, are faults."""
    is_negative = kiln.lt(lhs=indices, rhs=scalar(0, indices))
    return kiln.where(
        condition=is_negative, lhs=kiln.add(lhs=indices, rhs=scalar(size, indices)), rhs=indices
    )


@operator("Gather")
def take(kiln, x, indices, axis=0):
    axis %= x.ndim
    outer, size, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    table = kiln.transpose(input=x.reshape(outer, size, inner), axes=[1, 0, 2]).reshape(size, -1)
    rows = kiln.embedding(input=from_the_start(kiln, indices, size), weight=table)
    taken = kiln.transpose(input=rows.reshape(-1, outer, inner), axes=[1, 0, 2])
    return taken.reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


@operator("GatherElements")
def gather(kiln, x, indices, axis=0):
    return kiln.gather(input=x, index=from_the_start(kiln, indices, x.shape[axis]), axis=axis)


@operator("ScatterElements")
def scatter(kiln, x, indices, updates, axis=0, reduction="none"):
    if reduction not in ("none", "add"):
        raise LeftOutError("a scatter that neither assigns nor adds")
    return (kiln.scatter if reduction == "none" else kiln.scatter_add)(
        input=x, index=from_the_start(kiln, indices, x.shape[axis]), src=updates, axis=axis
    )


# Products and normalisation


@operator("Gemm")
def gemm(kiln, lhs, rhs, bias=None, alpha=1.0, beta=1.0, **flags):
    flips = {"transpose_lhs": bool(flags.get("transA")), "transpose_rhs": bool(flags.get("transB"))}
    product = kiln.scaled(kiln.matmul(lhs=lhs, rhs=rhs, **flips), alpha)
    return product if bias is None else kiln.add(lhs=product, rhs=kiln.scaled(bias, beta))


@operator("Softmax")
def softmax(kiln, x, axis=-1):
    return kiln.softmax(input=x, axis=axis)


@operator("LogSoftmax")
def log_softmax(kiln, x, axis=-1):
    return kiln.log_softmax(input=x, axis=axis)


def moments(kiln, x, axes):
    mean = kiln.mean(input=x, axes=axes, keepdim=True)
    centred = kiln.sub(lhs=x, rhs=mean)
    return mean, kiln.mean(input=kiln.mul(lhs=centred, rhs=centred), axes=axes, keepdim=True)


@operator("LayerNormalization")
def layer_norm(kiln, x, weight, bias=None, axis=-1, epsilon=1e-5):
    mean, variance = moments(kiln, x, list(range(axis % x.ndim, x.ndim)))
    spread = kiln.rsqrt(input=kiln.add(lhs=variance, rhs=scalar(epsilon, x)))
    return kiln.layer_norm(input=x, weight=weight, bias=bias, axis=axis, eps=epsilon), mean, spread


@operator("RMSNormalization")
def rms_norm(kiln, x, weight, axis=-1, epsilon=1e-5):
    return kiln.rms_norm(input=x, weight=weight, axis=axis, eps=epsilon)


@operator("GroupNormalization", "InstanceNormalization")
def group_norm(kiln, x, weight, bias, num_groups=None, epsilon=1e-5):
    return kiln.group_norm(input=x, weight=weight, bias=bias, groups=num_groups or x.shape[1], eps=epsilon)


@operator("BatchNormalization")
def batch_norm(kiln, x, weight, bias, mean, variance, epsilon=1e-5, momentum=0.9, training_mode=0):
    running = {"running_mean": mean, "running_var": variance, "momentum": 1 - momentum}
    results = kiln.outputs(
        "batch_norm", input=x, weight=weight, bias=bias, **running, eps=epsilon, training=bool(training_mode)
    )
    if not training_mode:
        return results["out"]
    # ONNX keeps the biased variance, and PyTorch the unbiased one.
    biased = moments(kiln, x, [0, *range(2, x.ndim)])[1].reshape(-1)
    kept = kiln.add(lhs=kiln.scaled(variance, momentum), rhs=kiln.scaled(biased, 1 - momentum))
    return results["out"], results["new_running_mean"], kept


# Training


@operator("SoftmaxCrossEntropyLoss")
def cross_entropy(kiln, x, target, weight=None, reduction="mean", ignore_index=None):
    loss = kiln.cross_entropy(
        input=x, target=target, weight=weight, reduction=reduction, ignore_index=ignore_index
    )
    return loss, kiln.log_softmax(input=x, axis=1)


@operator("Dropout")
def dropout(kiln, x, ratio=0.5, training=False, seed=0):
    if training and ratio > 0:
        raise LeftOutError("a mask from NumPy's own generator")
    settings = {"seed": np.array(seed, np.int64), "p": float(ratio), "training": bool(training)}
    kept = kiln.dropout(input=np.ones_like(x), **settings)
    return kiln.dropout(input=x, **settings), kiln.cast(input=kept, dtype="bool")


def each_weight(update, tensors, lists):
    """The optimisers take and give whole lists, one after the other."""
    count = len(tensors) // lists
    updated = [update(*tensors[number::count]) for number in range(count)]
    return tuple(tensor for same_role in zip(*updated, strict=True) for tensor in same_role)


@operator("Momentum")
def sgd(kiln, rate, step, *tensors, alpha, beta, mode, norm_coefficient):
    def update(weight, grad, buffer):
        settings = {"momentum": alpha, "dampening": 1 - beta if step else 0, "weight_decay": norm_coefficient}
        new = kiln.outputs(
            "sgd",
            weight=weight,
            grad=grad,
            momentum_buffer=buffer,
            lr=rate,
            **settings,
            nesterov=mode == "nesterov",
        )
        return new["out"], new["new_momentum_buffer"]

    return each_weight(update, tensors, 3)


@operator("Adam")
def adam(kiln, rate, step, *tensors, alpha, beta, norm_coefficient, epsilon=1e-6):
    def update(weight, grad, mean, square):
        grad = kiln.add(lhs=grad, rhs=kiln.scaled(weight, norm_coefficient))
        # At step 0 ONNX corrects no bias, as after very many steps.
        settings = {"step": step if step else np.array(10**9), "beta1": alpha, "beta2": beta, "eps": epsilon}
        new = kiln.outputs(
            "adamw",
            weight=weight,
            grad=grad,
            exp_avg=mean,
            exp_avg_sq=square,
            lr=rate,
            weight_decay=0,
            **settings,
        )
        return new["out"], new["new_exp_avg"], new["new_exp_avg_sq"]

    return each_weight(update, tensors, 4)
