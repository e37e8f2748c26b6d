"""A step of kiln-train, beside the same step in PyTorch and JAX."""

import itertools
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from safetensors.numpy import load_file
from torch.nn import functional

from ..contenders import KILN, PEERS, BenchmarkError, Contender, output_of, use_every_core
from ..machine import CORES, processor_name
from ..race import race
from ..report import table
from ..report import time as figure
from ..timing import median_ms
from ..workload import Tensors

DIGITS = Path(__file__).parents[3] / "docs/examples/train/digits.py"
NAMES = [f"{layer}.{part}" for layer in ("conv1", "conv2", "linear") for part in ("weight", "bias")]
CHECKED_STEPS = 10
SMOOTHING = 0.1
DECAY, FIRST, SECOND, EPS = 1e-2, 0.9, 0.999, 1e-8

# Takes the number of a batch, trains on it at that step's rate, and gives the loss.
Step = Callable[[int], float]
Batches = list[tuple[Any, Any, float]]


def adamw(weight: Any, grad: Any, mean: Any, square: Any, count: Any, rate: Any) -> tuple[Any, Any, Any]:
    """With PyTorch's defaults."""
    mean, square = FIRST * mean + (1 - FIRST) * grad, SECOND * square + (1 - SECOND) * grad * grad
    change = mean / (1 - FIRST**count) / ((square / (1 - SECOND**count)) ** 0.5 + EPS)
    return weight * (1 - rate * DECAY) - rate * change, mean, square


def torch_loss(w: list[torch.Tensor], images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """The network."""
    x = functional.silu(functional.conv2d(images, w[0], w[1], padding=1))
    x = functional.avg_pool2d(functional.silu(functional.conv2d(x, w[2], w[3], padding=1)), 2)
    return functional.cross_entropy(
        functional.linear(x.flatten(1), w[4], w[5]), labels, label_smoothing=SMOOTHING
    )


def with_torch(first: Tensors, batches: Batches, layout: torch.memory_format, compiled: bool) -> Step:
    """Eager, it has the fused optimiser. Compiled, the whole step is one graph."""

    def tensor(array: Any) -> torch.Tensor:
        return torch.tensor(array).to(memory_format=layout) if array.ndim == 4 else torch.tensor(array)

    given = [(tensor(images), tensor(labels), torch.tensor(rate)) for images, labels, rate in batches]
    weights = [tensor(first[name]).requires_grad_(not compiled) for name in NAMES]
    if not compiled:
        optimizer = torch.optim.AdamW(weights, fused=True)

        def step(number: int) -> float:
            optimizer.param_groups[0]["lr"] = batches[number][2]
            optimizer.zero_grad()
            loss: Any = torch_loss(weights, *given[number][:2])
            loss.backward()
            optimizer.step()
            return float(loss.detach())

        return step

    states = [(weight, torch.zeros_like(weight), torch.zeros_like(weight)) for weight in weights]
    count = torch.zeros(())

    @torch.compile(dynamic=False, fullgraph=True)
    def whole(images: torch.Tensor, labels: torch.Tensor, rate: torch.Tensor) -> Any:
        grads, loss = torch.func.grad_and_value(torch_loss)(weights, images, labels)
        count.add_(1)
        for state, grad in zip(states, grads, strict=True):
            for old, new in zip(state, adamw(state[0], grad, *state[1:], count, rate), strict=True):
                old.copy_(new)
        return loss

    return lambda number: float(whole(*given[number]))


def with_jax(first: Tensors, batches: Batches, layout: str) -> Step:
    """One jitted function, which is given its old state's memory."""
    last = layout == "NHWC"
    weights = [first[name] for name in NAMES]
    if last:
        weights[0], weights[2] = (weights[i].transpose(2, 3, 1, 0) for i in (0, 2))
        weights[4] = weights[4].reshape(10, -1, 16).transpose(0, 2, 1).reshape(10, -1)
    numbers = (layout, "HWIO" if last else "OIHW", layout)

    def convolve(x: Any, weight: Any, bias: Any) -> Any:
        x = jax.lax.conv_general_dilated(x, weight, (1, 1), "SAME", dimension_numbers=numbers)
        return jax.nn.silu(x + (bias if last else bias[:, None, None]))

    def loss_of(w: list[Any], images: Any, labels: Any) -> Any:
        x = convolve(convolve(images.reshape(-1, 8, 8, 1) if last else images, *w[:2]), *w[2:4])
        x = x.reshape(len(x), 4, 2, 4, 2, -1).mean((2, 4)) if last else x.reshape(-1, 4, 2, 4, 2).mean((2, 4))
        scores = jax.nn.log_softmax(x.reshape(len(labels), -1) @ w[4].T + w[5])
        right = jnp.take_along_axis(scores, labels[:, None], 1).mean()
        return -(1 - SMOOTHING) * right - SMOOTHING * scores.mean()

    def whole(state: Any, images: Any, labels: Any, rate: Any) -> Any:
        parts, count = state
        loss, grads = jax.value_and_grad(loss_of)([part[0] for part in parts], images, labels)
        parts = [adamw(w, g, m, s, count + 1, rate) for (w, m, s), g in zip(parts, grads, strict=True)]
        return (parts, count + 1), loss

    jitted = jax.jit(whole, donate_argnums=0)
    given = [tuple(map(jnp.array, batch)) for batch in batches]
    state = ([(jnp.array(w), jnp.zeros(w.shape), jnp.zeros(w.shape)) for w in weights], jnp.zeros(()))

    def step(number: int) -> float:
        nonlocal state
        state, loss = jitted(state, *given[number])
        return float(loss)

    return step


def checked(name: str, step: Step, trace: Tensors) -> Contender:
    """Its first losses must be kiln's."""
    losses = np.array([step(number) for number in range(CHECKED_STEPS)])
    if not np.abs(losses - trace["losses"][:CHECKED_STEPS]).max() <= 1e-3:
        raise BenchmarkError(f"kiln-train and {name} disagree on the loss")
    numbers = itertools.cycle(range(len(trace["losses"])))
    return Contender(name, {}, lambda: median_ms(lambda: step(next(numbers))))


def report(programs: Path, rounds: int) -> str:
    """The peers find their batches ready. Kiln's time includes picking each."""
    print("timing kiln-train", file=sys.stderr)
    use_every_core()
    with tempfile.TemporaryDirectory() as scratch:
        data, saved, traced = (Path(scratch) / f"{name}.safetensors" for name in ("data", "weights", "trace"))
        output_of(sys.executable, DIGITS, data)
        command = [programs / "kiln-train", data, "-o", saved]
        accuracy = output_of(*command, "--trace", traced).split()[-1]
        digits, trace = load_file(data), load_file(traced)
        batches = [
            (digits["images"][chosen], digits["labels"][chosen], float(rate))
            for chosen, rate in zip(trace["batches"], trace["rates"], strict=True)
        ]

        def time_kiln() -> float:
            return float(re.findall(r"median step: (\S+) ms", output_of(*command, "--bench"))[0])

        eager, compiled, jitted = PEERS
        contenders = [Contender(KILN, {}, time_kiln)]
        for layout in (torch.contiguous_format, torch.channels_last):
            contenders += [
                checked(name, with_torch(trace, batches, layout, name == compiled), trace)
                for name in (eager, compiled)
            ]
        contenders += [checked(jitted, with_jax(trace, batches, order), trace) for order in ("NCHW", "NHWC")]
        ms = race(contenders, rounds)

    heading = ["`kiln-train`", *(f"{name}, ms" for name in ms), "Over the best peer"]
    speedup = min(ms[peer] for peer in PEERS) / ms[KILN]
    row = [f"A step, on {trace['batches'].shape[1]} images", *map(figure, ms.values()), f"{speedup:.2f}x"]
    return (
        f"{CORES} cores of {processor_name()}. PyTorch {torch.__version__} and JAX {jax.__version__}; "
        f"rounds: {rounds}.\n\n{table(heading, [row])}\n\nThe held-out accuracy is {accuracy}.\n"
    )
