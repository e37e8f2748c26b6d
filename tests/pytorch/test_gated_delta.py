"""The gated delta rule against its recurrence in PyTorch."""

from functools import partial

import torch
from harness import Case, Trial, against_pytorch
from torch.nn import functional


def recurrence(q, k, v, beta, log_decay, state, query_scale):
    dtype = v.dtype
    q, k, v, beta = (x.to(state.dtype) for x in (q, k, v, beta))
    outputs = [v[..., :0, :]]
    for t in range(q.shape[-2]):
        key = k[..., t, None, :]
        state = state * log_decay[..., t, None, None].exp()
        correction = (v[..., t, None, :] - key @ state) * beta[..., t, None, None]
        state = state + key.mT @ correction
        outputs.append(q[..., t, None, :] @ state)
    return {"out": (torch.cat(outputs, -2) * query_scale).to(dtype), "state": state}


def gated_delta(draw):
    heads = draw.shape(0, 2, elements=4)
    each, dk, dv = (*heads, draw.size(70)), draw.size(128), draw.size(128)
    inputs = {
        "q": draw.normal((*each, dk)),
        "k": functional.normalize(draw.normal((*each, dk)), dim=-1),
        "v": draw.normal((*each, dv)),
        "beta": draw.uniform(each),
        "log_decay": -functional.softplus(draw.normal(each, mean=-2, dtype=torch.float32)),
        "initial": draw.normal((*heads, dk, dv), dtype=torch.float32),
    }
    attributes = {"query_scale": draw.choice(1, 0.25)}
    return Trial(partial(recurrence, **attributes), inputs, attributes)


test_ops = against_pytorch([Case("gated_delta", gated_delta, dtypes=("f16", "bf16", "f32"))])
