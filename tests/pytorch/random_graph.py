"""Draws a graph step by step, as a description for kiln_run_graph and as PyTorch's f64 values."""

import math
import random
from dataclasses import dataclass

import torch
from support import call_step
from torch.nn import functional

MAX_ELEMENTS = 3000
# Smooth, and tame on any input, so that rounding stays small through a whole graph.
UNARY = {
    "neg": torch.neg,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "erf": torch.erf,
    "sin": torch.sin,
    "softplus": functional.softplus,
}


@dataclass(eq=False)
class Value:
    number: int
    tensor: torch.Tensor
    # For each axis, whether kiln may know its size only at launch.
    open: tuple

    @property
    def shape(self):
        return tuple(self.tensor.shape)

    def dims(self):
        """The shape, as `Value::dim` gives it."""
        return [[self.number, axis] for axis in range(len(self.shape))]


class RandomGraph:
    def __init__(self, seed, dtype):
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.dtype = dtype
        self.steps, self.values, self.pool = [], [], []
        self.inputs, self.expected = {}, {}
        # A size above 1 that is among these is given by name, if it is given so at all.
        self.named = {self.random.choice([2, 3, 5, 8, 17]) for _ in range(self.random.choice([0, 0, 1, 2]))}

    def add(self, tensor, is_open=None, **step):
        """Without `is_open`, any axis above 1 may be, if the graph has names."""
        if step:
            self.steps.append(step)
        if is_open is None:
            is_open = [bool(self.named) and size != 1 for size in tensor.shape]
        self.values.append(Value(len(self.values), tensor, tuple(is_open)))
        return self.values[-1]

    def input(self, shape, tensor=None, fixed=False):
        if tensor is None:
            tensor = torch.randn(shape, generator=self.generator).double().requires_grad_()
        name = f"x{len(self.inputs)}"
        dims = [f"n{size}" if size in self.named and not fixed else size for size in shape]
        dtype = self.dtype if tensor.is_floating_point() else "i64"
        is_open = [isinstance(dim, str) for dim in dims]
        self.inputs[name] = self.add(tensor, is_open, kind="input", name=name, dtype=dtype, shape=dims)
        return self.inputs[name]

    def constant(self, number):
        tensor = torch.tensor(number, dtype=torch.float64)
        return self.add(tensor, kind="constant", dtype=self.dtype, value=number, shape=[])

    def call(self, op, result, attributes=None, is_open=None, **inputs):
        numbers = {name: value.number for name, value in inputs.items()}
        self.steps.append(call_step(op, numbers, attributes or {}, ["out"]))
        return self.add(result, is_open)

    def shape(self, rank=None):
        sizes = [1, 2, 2, 3, 3, 4, 5, 6, 8, 8, 16, 17, 20]
        while True:
            shape = self.random.choices(sizes, k=rank or self.random.randint(1, 4))
            if math.prod(shape) <= MAX_ELEMENTS // 2:
                return tuple(shape)

    def pick(self, least_rank=0):
        """Mostly a recent value, so that chains form; any, so that values are used twice."""
        choices = [value for value in self.pool if len(value.shape) >= least_rank]
        if not choices:
            self.pool.append(self.input(self.shape(max(least_rank, self.random.randint(1, 4)))))
            return self.pool[-1]
        return self.random.choice(self.random.choice([choices[-1:], choices[-1:], choices[-3:], choices]))

    def partner(self, x):
        """A value that broadcasts with `x`."""
        fitting = [
            value
            for value in self.pool
            if len(value.shape) <= len(x.shape)
            and all(own in (1, size) for own, size in zip(value.shape[::-1], x.shape[::-1], strict=False))
        ]
        roll = self.random.random()
        if roll < 0.55 and fitting:
            return self.random.choice(fitting)
        if roll < 0.65:
            return self.constant(self.random.choice([0.5, -1.25, 2.0]))
        if roll < 0.7 and x.shape:
            counting = torch.arange(x.shape[-1], dtype=torch.float64)
            count = self.add(counting, kind="arange", dtype=self.dtype, shape=x.dims()[-1:])
            return self.call("mul", counting / 16, lhs=count, rhs=self.constant(1 / 16))
        kept = x.shape[self.random.randint(0, len(x.shape)) if self.random.random() < 0.5 else 0 :]
        return self.input([self.random.choice([1, size, size, size]) for size in kept])

    def axis(self, x):
        return self.random.randrange(-len(x.shape), len(x.shape))

    def unary(self, x=None, op=None):
        x, op = x or self.pick(), op or self.random.choice(list(UNARY))
        return self.call(op, UNARY[op](x.tensor), is_open=x.open, input=x)

    def binary(self):
        x = self.pick()
        a, b = self.random.sample([x, self.partner(x)], 2)
        op = self.random.choice(["add", "add", "sub", "mul", "mul", "div"])
        if op == "div":
            gate = self.unary(b, "sigmoid")
            b = self.call("add", gate.tensor + 0.5, lhs=gate, rhs=self.constant(0.5))
        return self.call(op, getattr(torch, op)(a.tensor, b.tensor), lhs=a, rhs=b)

    def where(self):
        x = self.pick()
        # Of inputs, which both sides hold exactly.
        key, other = self.input(x.shape[-1:]), self.partner(x)
        mask = self.call("gt", key.tensor > 0, lhs=key, rhs=self.constant(0.0))
        return self.call(
            "where", torch.where(mask.tensor, x.tensor, other.tensor), condition=mask, lhs=x, rhs=other
        )

    def detach(self):
        x = self.pick()
        return self.add(x.tensor.detach(), x.open, kind="detach", x=x.number)

    def transpose(self):
        x = self.pick(2)
        rank = len(x.shape)
        axes = self.random.sample(range(rank), rank)
        if rank > 2 and self.random.random() < 0.5:
            axes = [*self.random.sample(range(rank - 1), rank - 1), rank - 1]
        is_open = [x.open[axis] for axis in axes]
        return self.add(x.tensor.permute(axes), is_open, kind="transpose", x=x.number, axes=axes)

    def reshape(self):
        x = self.pick(1)
        shape, dims = list(x.shape), x.dims()
        axis = self.random.randrange(len(shape))
        if self.random.random() < 0.5:
            last = self.random.randint(axis, len(shape) - 1) + 1
            shape[axis:last], dims[axis:last] = [-1], [-1]
        elif len(shape) < 5:
            # A size of 1 that only a launch knows would not broadcast, so the -1 is never that.
            part = self.random.choice([1] + [n for n in range(2, shape[axis]) if shape[axis] % n == 0])
            pair = self.random.sample([part, -1], 2)
            shape[axis : axis + 1], dims[axis : axis + 1] = pair, pair
        return self.add(x.tensor.reshape(shape), kind="reshape", x=x.number, shape=dims)

    def slice(self):
        x = self.pick(1)
        axis = self.axis(x)
        size = x.shape[axis]
        start = self.random.randrange(size)
        end, step = self.random.randint(start + 1, size), self.random.choice([1, 1, 1, 2, 3])
        if x.open[axis] and len(range(start, end, step)) == 1:
            bounds = (start, start + 1)
        else:
            bounds = (
                self.random.choice([start, start - size] if start else [0, None]),
                self.random.choice([end, end - size] if end < size else [end, None]),
            )
        tensor = x.tensor.movedim(axis, 0)[start:end:step].movedim(0, axis)
        return self.add(
            tensor, kind="slice", x=x.number, axis=axis, start=bounds[0], end=bounds[1], step=step
        )

    def broadcast(self):
        x = self.pick()
        front = [self.random.randint(1, 3)] if len(x.shape) < 4 else []
        grown = [self.random.randint(1, 3) if size == 1 else size for size in x.shape]
        dims = [new if size == 1 else dim for new, size, dim in zip(grown, x.shape, x.dims(), strict=True)]
        return self.add(x.tensor.expand(front + grown), kind="broadcast", x=x.number, shape=front + dims)

    def reduce(self):
        x = self.pick(1)
        op = self.random.choice(["sum", "mean", "mean", "logsumexp"])
        axis, keep = self.axis(x), self.random.random() < 0.6
        return self.call(
            op, getattr(torch, op)(x.tensor, axis, keep), {"axes": axis, "keepdim": keep}, input=x
        )

    def rows(self):
        x = self.pick(1)
        if x.shape[-1] < 5 or self.random.random() < 0.5:
            op, axis = self.random.choice(["softmax", "log_softmax"]), self.axis(x)
            return self.call(op, getattr(torch, op)(x.tensor, axis), {"axis": axis}, input=x)
        weight, bias = self.input(x.shape[-1:]), self.input(x.shape[-1:])
        out = functional.layer_norm(x.tensor, x.shape[-1:], weight.tensor, bias.tensor, eps=0.1)
        return self.call("layer_norm", out, {"eps": 0.1}, input=x, weight=weight, bias=bias)

    def product(self):
        x = self.pick(2)
        outputs = self.random.choice([1, 3, 8, 17])
        fitting = [v for v in self.pool if len(v.shape) == 2 and v.shape[0] == x.shape[-1]]
        if self.random.random() < 0.5:
            rhs = self.random.choice(fitting) if fitting else self.input((x.shape[-1], outputs))
            out = self.call("matmul", x.tensor @ rhs.tensor, lhs=x, rhs=rhs)
        else:
            weight, bias = self.input((outputs, x.shape[-1])), self.input((outputs,))
            tensor = functional.linear(x.tensor, weight.tensor, bias.tensor)
            out = self.call("linear", tensor, input=x, weight=weight, bias=bias)
        return self.call("mul", out.tensor / 4, lhs=out, rhs=self.constant(0.25))

    def image(self):
        x = self.input((self.random.randint(1, 3), 4, 6, self.random.choice([4, 8, 9])), fixed=True)
        self.pool.append(x)
        x = self.random.choice([x, self.unary(x)])
        weight, bias = self.input((6, 4, 3, 3), fixed=True), self.input((6,), fixed=True)
        tensor = functional.conv2d(x.tensor, weight.tensor, bias.tensor, padding=1)
        x = self.call("conv2d", tensor, {"padding": 1}, input=x, weight=weight, bias=bias)
        self.pool.append(self.call("mul", x.tensor / 8, lhs=x, rhs=self.constant(0.125)))
        x, op = self.binary(), self.random.choice(["avg_pool2d", "max_pool2d"])
        if x.shape[-3:-1] != (6, 6) or len(x.shape) != 4:
            return x
        # A gate that saturates, or a mask, would make ties, so the maximum is taken before those.
        x = self.pool[-1] if op == "max_pool2d" else x
        return self.call(op, getattr(functional, op)(x.tensor, 2), {"kernel_size": 2}, input=x)

    def attention(self):
        """With the heads cut out of one product, and joined again."""
        tokens, heads, d = self.random.choice([1, 3, 8, 17]), self.random.choice([1, 4]), 4
        qkv = self.unary(self.input((tokens, 3 * heads * d)))
        parts = {}
        for i, name in enumerate("qkv"):
            start, end = i * heads * d, (i + 1) * heads * d
            x = self.add(
                qkv.tensor[:, start:end], kind="slice", x=qkv.number, axis=1, start=start, end=end, step=1
            )
            x = self.add(x.tensor.reshape(-1, heads, d), kind="reshape", x=x.number, shape=[-1, heads, d])
            parts[name] = self.add(x.tensor.transpose(0, 1), kind="transpose", x=x.number, axes=[1, 0, 2])
        tensor = functional.scaled_dot_product_attention(
            *(part.tensor for part in parts.values()), is_causal=True
        )
        x = self.call("attention", tensor, {"causal": True}, **parts)
        x = self.add(x.tensor.transpose(0, 1), kind="transpose", x=x.number, axes=[1, 0, 2])
        return self.add(x.tensor.reshape(tokens, -1), kind="reshape", x=x.number, shape=[x.dims()[0], -1])

    def concat(self):
        x = self.pick(1)
        y = self.random.choice([value for value in self.pool if value.shape == x.shape])
        axis = self.axis(x)
        return self.call("concat", torch.cat([x.tensor, y.tensor], axis), {"axis": axis}, lhs=x, rhs=y)

    def update_slice(self):
        x = self.pick(1)
        axis = self.axis(x) % len(x.shape)
        length = self.random.randint(1, x.shape[axis])
        shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
        src = self.random.choice(
            [v for v in self.pool if v.shape == shape] or [self.unary(self.input(shape))]
        )
        first = self.random.randint(0, x.shape[axis] - length)
        start = self.input((), torch.tensor(first))
        tensor = x.tensor.slice_scatter(src.tensor, axis, first, first + length)
        return self.call("update_slice", tensor, {"axis": axis}, input=x, src=src, start=start)

    def grow(self, count):
        weights = {self.unary: 5, self.binary: 9, self.transpose: 3, self.reshape: 3, self.slice: 2}
        weights |= {
            self.reduce: 2,
            self.product: 3,
            self.update_slice: 1.5,
            self.image: 0.4,
            self.attention: 0.4,
        }
        weights |= dict.fromkeys([self.where, self.detach, self.broadcast, self.rows, self.concat], 1)
        for make in self.random.choices(list(weights), list(weights.values()), k=count):
            value = make()
            if value.tensor.numel() <= MAX_ELEMENTS:
                self.pool.append(value if value.tensor.abs().max() < 8 else self.unary(value, "tanh"))

    def output(self, value):
        name = f"y{len(self.expected)}"
        self.steps.append({"kind": "output", "name": name, "x": value.number})
        self.expected[name] = value.tensor.detach()

    def update(self, name, value):
        self.steps.append({"kind": "update", "input": self.inputs[name].number, "x": value.number})
        self.expected[name] = value.tensor.detach()

    def loss(self):
        x = self.pick()
        op, target = self.random.choice(["mse", "huber"]), self.unary(self.input(x.shape))
        tensor = getattr(functional, op + "_loss")(x.tensor, target.tensor.detach())
        loss = self.call(op, tensor, input=x, target=target)
        for x in self.random.sample(self.pool, min(len(self.pool), 3)):
            x = self.unary(x, "sin")
            part = self.call("mean", x.tensor.mean(), input=x)
            loss = self.call("add", loss.tensor + part.tensor, lhs=loss, rhs=part)
        return loss

    def train(self):
        """Outputs some gradients, and steps other inputs along theirs."""
        loss = self.loss()
        self.output(loss)
        floats = [name for name, value in self.inputs.items() if value.tensor.requires_grad]
        names = self.random.sample(floats, self.random.randint((len(floats) + 1) // 2, len(floats)))
        weights = [self.inputs[name] for name in names]
        self.steps.append(
            {"kind": "gradients", "x": loss.number, "of": [weight.number for weight in weights]}
        )
        root = loss.tensor + 0 * weights[0].tensor.sum()
        tensors = torch.autograd.grad(root, [weight.tensor for weight in weights], materialize_grads=True)
        for name, weight, gradient in zip(
            names, weights, [self.add(tensor) for tensor in tensors], strict=True
        ):
            way = self.random.choice(["output", "output", "sub", "sgd"])
            if way == "sub":
                self.update(name, self.call("sub", weight.tensor - gradient.tensor, lhs=weight, rhs=gradient))
            elif way == "sgd":
                new = weight.tensor - gradient.tensor
                self.update(name, self.call("sgd", new, weight=weight, grad=gradient, lr=self.constant(1.0)))
            else:
                self.output(gradient)

    def finish(self, with_gradients):
        if with_gradients:
            self.train()
        for value in [self.pool[-1], *self.random.choices(self.pool, k=self.random.randint(0, 2))]:
            self.output(value)
        for name, old in self.inputs.items():
            fitting = [value for value in [*self.pool, *self.inputs.values()] if value.shape == old.shape]
            fitting = [value for value in fitting if value.tensor.dtype == old.tensor.dtype]
            if name not in self.expected and self.random.random() < 0.25:
                self.update(name, self.random.choice(fitting))
