"""The gated delta rule for the peers: by chunks, which turns it into matrix products, and token by token.

Within a chunk, the corrections u that the tokens write into the state S solve a triangular system:
(I + A) u = beta (v - decayed k S), where A[i, j] = beta[i] k[i].k[j] times the decay from j to i, for j < i.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import torch

from .optional import jax, jnp

Array = Any  # A torch.Tensor or a jax.Array: the chunked form is written once for both.


def prepare_chunks(
    xp: ModuleType, invert: Callable[[Array], Array], size: int, operands: tuple[Array, ...]
) -> tuple[Array, ...]:
    """All that does not depend on the state, for every chunk at once. The chunk is the first axis."""
    q, k, v, beta, log_decay = (
        xp.swapaxes(x.reshape(x.shape[0], x.shape[1] // size, size, -1), 0, 1) for x in operands
    )
    total = xp.cumsum(log_decay, -2)
    between = xp.tril(xp.exp(xp.tril(total - total.mT)))
    since_start, until_end = xp.exp(total), xp.exp(total[..., -1:, :] - total)
    inverse = invert(xp.tril((k * beta) @ k.mT * between, -1))
    return (
        inverse @ (v * beta),
        inverse @ (k * (beta * since_start)),
        q * since_start,
        q @ k.mT * between,
        (k * until_end).mT,
        since_start[..., -1:, :],
    )


def chunk_step(state: Array, chunk: tuple[Array, ...]) -> tuple[Array, Array]:
    """The next state, and the chunk's outputs."""
    values, recall, queries, scores, keys, decay = chunk
    corrections = values - recall @ state
    return state * decay + keys @ corrections, queries @ state + scores @ corrections


def torch_chunked(size: int, *operands: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Takes q, k, v, beta, log_decay and initial."""

    def invert(lower: torch.Tensor) -> Array:
        return torch.linalg.solve_triangular(
            lower, torch.eye(size, device=lower.device), upper=False, unitriangular=True
        )

    state, outputs = operands[-1], []
    for chunk in zip(*prepare_chunks(torch, invert, size, operands[:-1]), strict=True):
        state, out = chunk_step(state, chunk)
        outputs.append(out)
    return torch.cat(outputs, 1), state


def jax_chunked(size: int, *operands: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Takes q, k, v, beta, log_decay and initial."""

    def invert(lower: jax.Array) -> jax.Array:
        identity = jnp.broadcast_to(jnp.eye(size), lower.shape)
        return jax.lax.linalg.triangular_solve(
            lower, identity, left_side=True, lower=True, unit_diagonal=True
        )

    state, out = jax.lax.scan(chunk_step, operands[-1], prepare_chunks(jnp, invert, size, operands[:-1]))
    return out.swapaxes(0, 1).reshape(operands[2].shape), state


def token_step(xp: ModuleType, state: Array, token: Sequence[Array]) -> tuple[Array, Array]:
    """The next state, and the token's output."""
    q, k, v, beta, log_decay = token
    state = state * xp.exp(log_decay)[:, None, None]
    correction = (v - xp.einsum("hk,hkv->hv", k, state)) * beta[:, None]
    state = state + k[:, :, None] * correction[:, None, :]
    return state, xp.einsum("hk,hkv->hv", q, state)


def torch_one_token(*operands: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Takes q, k, v, beta, log_decay and initial."""
    state, out = token_step(torch, operands[-1], [x[:, 0] for x in operands[:-1]])
    return out[:, None], state


def jax_scan(*operands: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Takes q, k, v, beta, log_decay and initial."""
    step = partial(token_step, jnp)
    state, out = jax.lax.scan(step, operands[-1], [x.swapaxes(0, 1) for x in operands[:-1]])
    return out.swapaxes(0, 1), state
