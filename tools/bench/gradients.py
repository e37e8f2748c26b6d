"""Times the derived gradients of users' kernels beside their forwards, and a scan beside PyTorch and JAX."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kiln
import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from .contenders import BenchmarkError, Contender, use_every_core
from .machine import CORES, processor_name
from .optional import jax, jnp
from .race import race
from .timing import median_ms

Named = dict[str, Tensor]
ROUNDS = 5


@dataclass(frozen=True)
class Case:
    """A file in kernels/, with the same in PyTorch. `inputs` takes `small` in the tests, and `large` here."""

    name: str
    inputs: Callable[..., Named]
    in_torch: Callable[..., Named]
    small: tuple[int, ...]
    large: tuple[int, ...]

    def program(self) -> kiln.Program:
        """The forward."""
        return kiln.read_kir(Path(__file__).parent / "kernels" / f"{self.name}.kir")


def normal(**shapes: tuple[int, ...]) -> Named:
    """From PyTorch's generator."""
    return {name: torch.randn(shape) for name, shape in shapes.items()}


def sparse_inputs(rows: int, length: int) -> Named:
    """Rows have `length` elements on average."""
    start = torch.randint(2 * length + 1, (rows + 1,)).cumsum(0)
    count = int(start[-1] - start[0])
    indices = {"start": start - start[0], "column": torch.randint(rows, (count,))}
    return {name: x.to(torch.uint32) for name, x in indices.items()} | normal(value=(count,), x=(rows,))


def sparse_rows(start: Tensor, column: Tensor, value: Tensor, x: Tensor) -> Named:
    """The product."""
    rows = torch.repeat_interleave(start.long().diff())
    return {"out": x.new_zeros(len(start) - 1).index_add(0, rows, value * x[column.long()])}


def delta_inputs(heads: int, tokens: int, size: int) -> Named:
    """Keys have length 1, and the state decays."""
    rows = (heads, tokens, size)
    inputs = normal(q=rows, k=rows, v=rows, initial=(heads, size, size))
    inputs["k"] = torch.nn.functional.normalize(inputs["k"], dim=-1)
    return inputs | {"beta": torch.rand(heads, tokens), "log_decay": -0.1 * torch.rand(heads, tokens)}


def gated_delta(**given: Tensor) -> Named:
    """Token by token."""
    state, outs = given["initial"], []
    for q, k, v, beta, log_decay in zip(
        *(given[name].unbind(1) for name in ("q", "k", "v", "beta", "log_decay")), strict=True
    ):
        state = state * log_decay.exp()[:, None, None]
        correction = (v - (state * k[..., None]).sum(1)) * beta[:, None]
        state = state + k[..., None] * correction[:, None]
        outs.append((state * q[..., None]).sum(1))
    return {"out": torch.stack(outs, 1), "state": state}


def scan_inputs(batch: int, tokens: int, channels: int) -> Named:
    """With Mamba's 16 states."""
    wide, narrow = (batch, tokens, channels), (batch, tokens, 16)
    return normal(x=wide, delta=wide) | {"a": -torch.rand(16, channels)} | normal(b=narrow, c=narrow)


def scan_step(h: Tensor, a: Tensor, *token: Tensor) -> tuple[Tensor, Tensor]:
    """The new state, and the output."""
    x, delta, b, c = token
    dt = torch.nn.functional.softplus(delta)[:, None]
    h = (dt * a).exp() * h + dt * x[:, None] * b[..., None]
    return h, (h * c[..., None]).sum(1)


def scan_steps(h: Tensor, a: Tensor, *tokens: Tensor) -> tuple[Tensor, Tensor]:
    """The same for a run of tokens."""
    outs = []
    for token in zip(*(each.unbind(1) for each in tokens), strict=True):
        h, y = scan_step(h, a, *token)
        outs.append(y)
    return h, torch.stack(outs, 1)


def selective_scan(
    steps: Callable[..., tuple[Tensor, Tensor]] = scan_steps, run: int = 16, **given: Tensor
) -> Named:
    """In runs of tokens, since `torch.compile` unrolls a loop and cannot compile a whole sequence."""
    h, outs = given["a"].new_zeros(len(given["x"]), *given["a"].shape), []
    for tokens in zip(*(torch.split(given[name], run, 1) for name in ("x", "delta", "b", "c")), strict=True):
        h, y = steps(h, given["a"], *tokens)
        outs.append(y)
    return {"out": torch.cat(outs, 1)}


def scan_in_jax(given: dict[str, Any]) -> Any:
    """By `lax.scan`."""

    def step(h: Any, token: tuple[Any, ...]) -> tuple[Any, Any]:
        x, delta, b, c = token
        dt = jax.nn.softplus(delta)[:, None]
        h = jnp.exp(dt * given["a"]) * h + dt * x[:, None] * b[..., None]
        return h, (h * c[..., None]).sum(1)

    tokens = tuple(given[name].swapaxes(0, 1) for name in ("x", "delta", "b", "c"))
    return jax.lax.scan(step, jnp.zeros((len(given["x"]), *given["a"].shape)), tokens)[1].swapaxes(0, 1)


SCAN = Case("selective_scan", scan_inputs, selective_scan, (2, 70, 70), (4, 512, 768))
CASES = [
    Case(
        "ln_scale_backward",
        lambda n: normal(input=(n,), scale=(n,), grad_out=(n,)),
        lambda **x: {"grad_x": x["grad_out"] * x["scale"], "grad_scale": x["grad_out"] * x["input"]},
        (100,),
        (2**22,),
    ),
    Case(
        "smooth_l1",
        lambda n: normal(prediction=(n,), target=(n,)),
        lambda prediction, target: {"out": torch.nn.functional.smooth_l1_loss(prediction, target)},
        (2500,),
        (2**22,),
    ),
    Case("sparse_rows", sparse_inputs, sparse_rows, (150, 4), (100_000, 16)),
    Case(
        "tiled_matmul",
        lambda m, depth, n: normal(lhs=(m, depth), rhs=(depth, n)),
        lambda lhs, rhs: {"out": lhs @ rhs},
        (19, 37, 21),
        (512, 512, 512),
    ),
    Case("gated_delta", delta_inputs, gated_delta, (2, 23, 9), (16, 256, 64)),
    SCAN,
]


def timed(name: str, run: Callable[[], object]) -> Contender:
    """For `race`."""
    return Contender(name, {}, lambda: median_ms(run))


def scan_peers(inputs: Named, seed: Tensor, expected: Named) -> list[Contender]:
    """Each computes the forward and the gradients, which must be kiln's."""
    use_every_core()
    leaves = {name: x.clone().requires_grad_() for name, x in inputs.items()}
    arrays, cotangent = {name: jnp.array(x.numpy()) for name, x in inputs.items()}, jnp.array(seed.numpy())

    def in_torch(run: int) -> Callable[[], dict[str, Any]]:
        steps = torch.compile(scan_steps, dynamic=False)
        return lambda: dict(
            zip(
                leaves,
                torch.autograd.grad(selective_scan(steps, run, **leaves)["out"], list(leaves.values()), seed),
                strict=True,
            )
        )

    @jax.jit
    def in_jax(given: dict[str, Any], cotangent: Any) -> Any:
        out, pull_back = jax.vjp(scan_in_jax, given)
        return out, pull_back(cotangent)[0]

    forms = [
        ("torch.compile", in_torch(4)),
        ("torch.compile", in_torch(16)),
        (
            "jax.jit",
            lambda: {name: x.block_until_ready() for name, x in in_jax(arrays, cotangent)[1].items()},
        ),
    ]
    for peer, form in forms:
        for name, found in form().items():
            ours = expected[f"grad_{name}"].numpy()
            if not np.abs(np.asarray(found) - ours).max() <= 1e-4 * np.abs(ours).max():
                raise BenchmarkError(f"{peer} and kiln disagree on the gradient of {name}")
    return [timed(peer, form) for peer, form in forms]


def row(case: Case, device: kiln.Device) -> str:
    """Of the table."""
    torch.manual_seed(0)
    inputs = case.inputs(*case.large)
    forward = device.compile(case.program()).bind(**inputs)
    seeds = {f"grad_{name}": torch.randn(y.shape) for name, y in forward.outputs.items()}
    backward = device.compile(kiln.gradient(case.program())).bind(**inputs, **seeds)
    contenders = [timed("forward", forward.time_ms), timed("gradient", backward.time_ms)]
    if case is SCAN:
        backward.time_ms()
        contenders += scan_peers(
            inputs, seeds["grad_out"], {name: from_dlpack(x) for name, x in backward.outputs.items()}
        )
    ms = race(contenders, ROUNDS)
    ours, derived = ms.pop("forward"), ms.pop("gradient")
    peers = ", ".join(f"{time / (ours + derived):.1f} times {peer}" for peer, time in ms.items())
    sizes = "x".join(map(str, case.large))
    return f"| `{case.name}`, {sizes} | {ours:.2f} | {derived:.2f} | {derived / ours:.1f} | {peers} |"


def main() -> None:
    """Prints the table. Any arguments choose kernels by a part of their names."""
    device = kiln.Device("cpu")
    print(f"{processor_name()}, {CORES} cores\n")
    print("| Kernel | Forward, ms | Gradient, ms | Ratio | Speed of both together |\n|---|---|---|---|---|")
    for case in CASES:
        if any(text in case.name for text in sys.argv[1:] or [""]):
            print(row(case, device), flush=True)


if __name__ == "__main__":
    main()
