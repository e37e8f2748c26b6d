"""Holds an op and its backward against PyTorch, on seeded random shapes, attributes and types.

A test file is a table of cases. Each names an op, and a function that draws one trial of it:

    def softmax(draw):
        shape = draw.shape()
        axis = draw.axis(shape)
        return Trial(lambda x: torch.softmax(x, axis), {"input": draw.normal(shape)}, {"axis": axis})

    test_ops = against_pytorch([Case("softmax", softmax)])

The rule: kiln's largest error in a tensor, against PyTorch's f64 result, is at most four times PyTorch's own
in the same type, plus 8 ULP of the largest output. Integers, infinities and NaN must be the same.

Each case gets one draw on each back end, one in a graph, one with a dimension of 0 and one of the least
rank; with KILN_FULL_TESTS=1, each type gets several on each back end. KILN_RANDOM_SEED chooses other draws.
"""

import functools
import json
import math
import os
import random
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import torch
from safetensors.torch import load_file
from support import DTYPES, FLOATS, IR_EVAL, as_flags, call_step, run, run_graph, save

BACKENDS = ["cpu", "reference", "vulkan"]
FULL = os.environ.get("KILN_FULL_TESTS") == "1"
SEED = int(os.environ.get("KILN_RANDOM_SEED", "0"))


@dataclass
class Trial:
    """`function` takes the inputs in order, and gives `out`, or a dictionary of all the outputs."""

    function: Callable
    inputs: dict
    attributes: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Allowance:
    """An exception to the rule: `ulps` in place of 8, in these outputs, types and back ends, or in all."""

    ulps: float
    reason: str
    outputs: tuple = ()
    dtypes: tuple = ()
    backends: tuple = ()

    def covers(self, output, dtype, backend):
        pairs = [
            (output, self.outputs),
            (dtype, [DTYPES[name] for name in self.dtypes]),
            (backend, self.backends),
        ]
        return all(value in listed or not listed for value, listed in pairs)


@dataclass(frozen=True)
class Case:
    op: str
    draw: Callable
    dtypes: tuple = tuple(FLOATS)
    # From an output of the backward to its input, where that is not `grad_X` to `X`.
    gradients: dict = field(default_factory=dict)
    allowances: tuple = ()
    # Why, with no elements or the least rank, kiln may refuse what PyTorch takes, or take what it refuses.
    differs_at_edges: str = ""
    # Tells two cases of one op apart.
    label: str = ""


class Draw:
    """Random choices. Take every size from `size` or `shape`, so that the edge cases reach it."""

    def __init__(self, dtype, seed, edge=None):
        self.dtype = DTYPES[dtype]
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.edge = edge
        self.sizes_drawn = 0
        self.empty_size = None  # Which of the sizes, in the order drawn, is 0.

    def choice(self, *options):
        return self.random.choice(options)

    def flag(self):
        return self.choice(False, True)

    def integer(self, lo, hi):
        """Both ends are included."""
        return self.random.randint(lo, hi)

    def size(self, most=70):
        """From 1 to `most`: often short, or next to a power of two."""
        near_power = 2 ** self.integer(0, most.bit_length() - 1) + self.integer(-1, 1)
        size = self.choice(
            self.integer(1, 5), near_power, self.integer(1, most), self.integer(most // 2, most)
        )
        self.sizes_drawn += 1
        return 0 if self.sizes_drawn - 1 == self.empty_size else max(1, min(size, most))

    def shape(self, least_rank=0, most_rank=4, elements=20_000):
        """Of at most `elements`. Rank 0 is left to the edge case."""
        rank = least_rank if self.edge == "least_rank" else self.integer(max(least_rank, 1), most_rank)
        sizes = []
        for left in range(rank, 0, -1):
            room = elements // max(1, math.prod(sizes))
            sizes.append(self.size(max(1, min(room, round(room ** self.random.uniform(1 / left, 1))))))
        self.random.shuffle(sizes)
        return tuple(sizes)

    def narrowed(self, shape):
        """A shape that broadcasts to `shape`."""
        return tuple(
            self.choice(1, size, size) for size in shape[self.choice(0, self.integer(0, len(shape))) :]
        )

    def axis(self, shape):
        """Negative half of the time."""
        rank = max(len(shape), 1)
        return self.integer(-rank, rank - 1)

    def normal(self, shape, mean=0.0, scale=1.0, dtype=None):
        """In an integer type, small numbers; in bool, true or false."""
        dtype = dtype or self.dtype
        if not dtype.is_floating_point:
            return self.integers(shape, -9 if dtype.is_signed else 0, 1 if dtype == torch.bool else 9, dtype)
        return (torch.randn(shape, dtype=torch.float64, generator=self.generator) * scale + mean).to(dtype)

    def uniform(self, shape, lo=0.0, hi=1.0, dtype=None):
        values = torch.rand(shape, dtype=torch.float64, generator=self.generator)
        return (lo + values * (hi - lo)).to(dtype or self.dtype)

    def integers(self, shape, lo, hi, dtype=torch.int64):
        """Both ends are included."""
        return torch.randint(lo, max(lo, hi) + 1, shape, generator=self.generator).to(dtype)


@functools.cache
def registry():
    return {op["id"]: op for op in json.loads(run(IR_EVAL.with_name("ir-ops"), "list", "--json").stdout)}


class Kiln:
    """The ops, on one back end. On the reference, `target` chooses the tiling."""

    def __init__(self, backend, folder, target=None):
        self.backend = backend
        self.folder = folder
        self.flags = ["--backend", backend, *(["--target", target] if target else [])]

    def attempt(self, op, inputs, attributes, status=None):
        given, results = save(inputs, self.folder / "in.safetensors"), self.folder / "out.safetensors"
        process = run(
            IR_EVAL, op, *as_flags(attributes), *self.flags, "--inputs", given, "-o", results, status=status
        )
        return process, load_file(results) if process.returncode == 0 else None

    def run(self, op, inputs, **attributes):
        return self.attempt(op, inputs, attributes, status=0)[1]

    def refuses(self, op, trial):
        """Whether it does. If so, the error must be a clear one."""
        process, outputs = self.attempt(op, trial.inputs, trial.attributes)
        if outputs is None:
            is_fault = process.returncode == 1 and "error[assertion]" in process.stderr
            assert process.returncode == 2 or is_fault, process.stderr
            assert f"{op}: " in process.stderr, process.stderr
            assert "Fix: " in process.stderr, process.stderr
        return outputs is None

    def hold(self, case, trial, draw=None):
        """Holds one trial to the rule. `case` may be just the op's id."""
        case = Case(case, None) if isinstance(case, str) else case
        draw = draw or Draw("f32", SEED)
        forward = Peer(lambda inputs: named(trial.function(*inputs.values())), trial.inputs)
        outputs = self.run(case.op, trial.inputs, **trial.attributes)
        assert outputs.keys() == forward.exact.keys()
        for name, actual in outputs.items():
            forward.judge(name, actual, self.ulps(case, name, actual.dtype))
        backward = registry()[case.op].get("backward")
        if backward and any(tensor.is_floating_point() for tensor in outputs.values()):
            self.hold_backward(case, registry()[backward], trial, outputs, draw)

    def hold_backward(self, case, op, trial, outputs, draw):
        sources = {name: case.gradients.get(name, name.removeprefix("grad_")) for name in op["outputs"]}
        sources = {name: source for name, source in sources.items() if source in trial.inputs}
        if not all(trial.inputs[source].is_floating_point() for source in sources.values()):
            return
        # With a mean of 0 a gradient that is one long sum would cancel, and both sides' errors be luck.
        seeds = {
            f"grad_{name}": draw.normal(tensor.shape, mean=1, dtype=tensor.dtype)
            for name, tensor in outputs.items()
            if f"grad_{name}" in op["inputs"]
        }

        def differentiate(tensors):
            leaves = {source: tensors[source].clone().requires_grad_() for source in sources.values()}
            results = named(trial.function(*(leaves.get(name, tensors[name]) for name in trial.inputs)))
            roots = [results[name.removeprefix("grad_")] for name in seeds]
            weights = [tensors[name].to(root.dtype) for name, root in zip(seeds, roots, strict=True)]
            gradients = torch.autograd.grad(roots, list(leaves.values()), weights, materialize_grads=True)
            return dict(zip(sources, gradients, strict=True))

        peer = Peer(differentiate, trial.inputs | seeds)
        saved = {name: outputs[name] for name in outputs if name not in op["optional_inputs"]}
        saved = outputs if draw.flag() else saved
        inputs = {
            name: tensor for name, tensor in (saved | trial.inputs | seeds).items() if name in op["inputs"]
        }
        attributes = {name: value for name, value in trial.attributes.items() if name in op["attributes"]}
        if "grad_target" in sources:
            attributes["detach_target"] = False
        gradients = self.run(op["id"], inputs, **attributes)
        assert sources
        for name in sources:
            peer.judge(name, gradients[name], self.ulps(case, name, gradients[name].dtype))

    def ulps(self, case, output, dtype):
        return max([8, *(each.ulps for each in case.allowances if each.covers(output, dtype, self.backend))])


class InGraph(Kiln):
    """The ops as calls in a graph, on the reference. Each input is a view with its axes in another order.
    The op's own store adds each output to zeros, in place, so an element that it stores twice is wrong."""

    def __init__(self, folder, target, draw):
        super().__init__("reference", folder, target)
        self.target = target
        self.random = draw.random

    def run(self, op, inputs, **attributes):
        outputs = super().run(op, inputs, **attributes)
        steps, tensors = [], {}

        def declare(name, tensor):
            tensors[name] = tensor
            dtype = (
                str(tensor.dtype)
                .removeprefix("torch.")
                .replace("loat", "")
                .replace("uint", "u")
                .replace("int", "i")
            )
            steps.append({"kind": "input", "name": name, "dtype": dtype, "shape": tensor.shape})

        for number, (name, tensor) in enumerate(inputs.items()):
            axes = self.random.sample(range(tensor.dim()), tensor.dim())
            declare(f"given_{name}", tensor.permute([axes.index(axis) for axis in range(len(axes))]))
            steps.append({"kind": "transpose", "x": 2 * number, "axes": axes})
        steps.append(call_step(op, {name: 2 * i + 1 for i, name in enumerate(inputs)}, attributes, outputs))
        count = 2 * len(inputs) + len(outputs)
        for number, (name, tensor) in enumerate(outputs.items(), 2 * len(inputs)):
            declare(name, torch.zeros_like(tensor))
            join = "ne" if tensor.dtype == torch.bool else "add"
            steps.append(call_step(join, {"lhs": count, "rhs": number}, {}, ["out"]))
            steps.append({"kind": "update", "input": count, "x": count + 1})
            count += 2
        return run_graph(steps, tensors, self.folder, "reference", self.target)


def named(results):
    return results if isinstance(results, dict) else {"out": results}


def in_type(tensors, dtype):
    return {
        name: x.to(dtype, copy=True) if x.is_floating_point() else x.clone() for name, x in tensors.items()
    }


def largest(tensor):
    """Among the finite elements."""
    return tensor.detach().double().nan_to_num(0, 0, 0).abs().max().item() if tensor.numel() else 0.0


class Peer:
    """PyTorch's results for some inputs: in their own types, and in f64."""

    def __init__(self, compute, inputs):
        self.compute = compute
        self.inputs = inputs
        self.own = compute({name: tensor.clone() for name, tensor in inputs.items()})
        self.exact = compute(in_type(inputs, torch.float64))

    def own_error(self, name):
        if self.own[name].dtype != torch.float64:
            return largest(self.own[name].double() - self.exact[name])
        # There is nothing wider to hold f64 against, so its error is taken to be f32's, in ULP.
        return self.in_f32.own_error(name) * 2.0**-29 if self.in_f32.own[name].dtype == torch.float32 else 0.0

    @functools.cached_property
    def in_f32(self):
        return Peer(self.compute, in_type(self.inputs, torch.float32))

    def judge(self, name, actual, ulps):
        own, exact = self.own[name].detach(), self.exact[name].detach()
        assert (actual.dtype, actual.shape) == (own.dtype, own.shape), name
        if not actual.is_floating_point():
            assert torch.equal(actual, exact), f"{name}: {(actual != exact).sum()} elements differ"
            return
        info = torch.finfo(actual.dtype)
        rounded = exact.to(actual.dtype)
        exact = torch.where(rounded.isfinite(), exact.double(), rounded.double())
        ulp = info.eps * 2.0 ** (math.frexp(max(largest(exact), info.tiny))[1] - 1)
        own_error = self.own_error(name)
        torch.testing.assert_close(
            actual.double(),
            exact,
            rtol=0,
            atol=4 * own_error + ulps * ulp,
            equal_nan=True,
            msg=lambda text: f"{name}: one ULP is {ulp:.3g}, and PyTorch's error {own_error:.3g}. {text}",
        )


def draws_of(case):
    """(type, back end, edge, seed). The usual type goes with the CPU, and the others take turns."""
    seed = zlib.crc32(f"{case.op} {case.label} {SEED}".encode())
    usual = "f32" if "f32" in case.dtypes else case.dtypes[0]
    edges = ["empty", "least_rank"]
    if FULL:
        rows = [(dtype, backend, None) for dtype in case.dtypes for backend in BACKENDS] * 2
        rows += [(usual, backend, edge) for backend in BACKENDS for edge in edges] * 2
        rows += [(usual, "graph", None)] * 3
    else:
        others = [dtype for dtype in case.dtypes if dtype != usual] or [usual]
        dtypes = [usual, *(others[(seed + turn) % len(others)] for turn in range(len(BACKENDS) - 1))]
        rows = [(dtype, backend, None) for dtype, backend in zip(dtypes, BACKENDS, strict=True)]
        rows += [(usual, "reference", edge) for edge in edges]
        rows += [(usual, "graph", None)]
    return [(*row, seed + number) for number, row in enumerate(rows)]


def draw_trial(case, dtype, edge, seed):
    draw = Draw(dtype, seed, edge)
    if edge == "empty":
        counting = Draw(dtype, seed)
        case.draw(counting)
        draw.empty_size = seed % max(counting.sizes_drawn, 1)
    return draw, case.draw(draw)


def pytorch_refuses(trial):
    try:
        trial.function(*in_type(trial.inputs, torch.float64).values())
    except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
        return True
    return False


def against_pytorch(cases):
    """The test of a table of cases. Assign it to a name that starts with `test_`."""
    rows = [
        pytest.param(
            case, *row, id="-".join(str(part) for part in (case.op, case.label, *row[:3], number) if part)
        )
        for case in cases
        for number, row in enumerate(draws_of(case), 1)
    ]

    @pytest.mark.parametrize(("case", "dtype", "backend", "edge", "seed"), rows)
    def test(case, dtype, backend, edge, seed, tmp_path):
        draw, trial = draw_trial(case, dtype, edge, seed)
        print({name: (x.dtype, tuple(x.shape)) for name, x in trial.inputs.items()}, trial.attributes)
        target = draw.choice("cpu", "vulkan", "cuda") if backend in ("reference", "graph") else None
        kiln = InGraph(tmp_path, target, draw) if backend == "graph" else Kiln(backend, tmp_path, target)
        if edge and pytorch_refuses(trial):
            assert kiln.refuses(case.op, trial) or case.differs_at_edges, (
                "PyTorch refuses this, and kiln does not"
            )
        elif not (edge and case.differs_at_edges and kiln.refuses(case.op, trial)):
            kiln.hold(case, trial, draw)

    return test
