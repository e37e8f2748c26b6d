"""Attention against scaled_dot_product_attention, and rope against a product of complex numbers."""

import pytest
import torch
from harness import Allowance, Case, Draw, Peer, Trial, against_pytorch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


def operands(draw, queries):
    leading = draw.shape(0, 2, elements=4)
    key_leading = leading
    if leading:
        leading = (*leading[:-1], leading[-1] * draw.choice(1, 1, 2, 3))
    keys, d = draw.size(150), draw.size(130)
    return {
        "q": draw.normal((*leading, queries, d)),
        "k": draw.normal((*key_leading, keys, d)),
        "v": draw.normal((*key_leading, keys, draw.choice(d, draw.size(130)))),
    }


def attend(q, k, v, **options):
    grouped = q.ndim > 2 and q.shape[-3] != k.shape[-3]
    # With no heads, PyTorch's fused kernel divides by zero.
    with sdpa_kernel([SDPBackend.MATH, *[SDPBackend.FLASH_ATTENTION] * (q.numel() > 0)]):
        return functional.scaled_dot_product_attention(q, k, v, enable_gqa=grouped, **options)


def plain(draw):
    causal, scale = draw.flag(), draw.choice(None, 0.1)
    attributes = {"causal": causal} | ({"scale": scale} if scale else {})
    return Trial(
        lambda *qkv: attend(*qkv, is_causal=causal, scale=scale), operands(draw, draw.size(150)), attributes
    )


def masked(draw):
    inputs = operands(draw, draw.size(100))
    scores = (*inputs["q"].shape[:-1], inputs["k"].shape[-2])
    shape = draw.narrowed(scores)
    visible = draw.uniform(shape, dtype=torch.float32) < draw.choice(0.1, 0.8)
    inputs["mask"] = visible if draw.flag() else draw.normal(shape).masked_fill(~visible, -torch.inf)
    return Trial(lambda q, k, v, mask: attend(q, k, v, attn_mask=mask.expand(scores)), inputs)


def cached(draw):
    inputs = operands(draw, draw.choice(1, 1, draw.size(40)))
    queries, keys = inputs["q"].shape[-2], inputs["k"].shape[-2]
    inputs["key_length"] = draw.integers(draw.choice((), inputs["q"].shape[:-3]), 0, keys)

    def function(q, k, v, used):
        used = used[..., None, None, None] if used.ndim else used
        position = used - queries + torch.arange(queries)[:, None]
        return attend(q, k, v, attn_mask=torch.arange(keys) <= position)

    return Trial(function, inputs, {"causal": True})


def windowed(draw):
    inputs = operands(draw, draw.choice(1, draw.size(150), 140))
    queries, keys = inputs["q"].shape[-2], inputs["k"].shape[-2]
    window = draw.choice(1, draw.integer(2, 20), draw.integer(21, 150), 2**40)
    if draw.flag():
        inputs["key_length"] = draw.integers(inputs["q"].shape[:-3], 0, keys)

    def function(q, k, v, used=None):
        position = torch.arange(queries)[:, None]
        if used is not None:
            position = position - queries + (used[..., None, None, None] if used.ndim else used)
        age = position - torch.arange(keys)
        return attend(q, k, v, attn_mask=(age >= 0) & (age < window))

    return Trial(function, inputs, {"causal": True, "window": window})


def capped(draw):
    inputs = operands(draw, draw.choice(1, draw.size(150)))
    inputs["mask"] = draw.normal((inputs["q"].shape[-2], inputs["k"].shape[-2]))
    cap = draw.choice(0.5, 2.0, 50.0)

    def function(q, k, v, mask):
        dtype = q.dtype
        q, k, v, mask = (x.to(torch.promote_types(dtype, torch.float32)) for x in (q, k, v, mask))
        if q.ndim > 2 and q.shape[-3] != k.shape[-3]:
            k, v = (x.repeat_interleave(q.shape[-3] // k.shape[-3], -3) for x in (k, v))
        return (torch.softmax(cap * torch.tanh(q @ k.mT * 0.2 / cap) + mask.detach(), -1) @ v).to(dtype)

    return Trial(function, inputs, {"softcap": cap, "scale": 0.2})


def rope(draw):
    leading = draw.shape(0, 3, elements=200)
    pairs = draw.size(70)
    interleaved, looked_up = draw.flag(), draw.flag()
    length = draw.integer(1, 9)
    table = (length,) if looked_up else draw.narrowed(leading)
    angles = draw.uniform((*table, pairs), -3, 3, torch.float64)
    dtype = draw.choice(draw.dtype, torch.promote_types(draw.dtype, torch.float32))
    inputs = {
        "input": draw.normal((*leading, 2 * pairs + draw.choice(0, 0, 1, 20))),
        "cos": angles.cos().to(dtype),
        "sin": angles.sin().to(dtype),
    }
    if looked_up:
        inputs["positions"] = draw.integers(draw.narrowed(leading), 0, length - 1)

    def function(x, cos, sin, positions=...):
        wide = torch.promote_types(x.dtype, torch.float32)
        turned, rest = x[..., : 2 * pairs].to(wide), x[..., 2 * pairs :]
        axis = -1 if interleaved else -2
        a, b = turned.unflatten(-1, (pairs, 2) if interleaved else (2, pairs)).unbind(axis)
        z = torch.complex(a, b) * torch.complex(cos.to(wide), sin.to(wide))[positions]
        return torch.cat([torch.stack([z.real, z.imag], axis).flatten(-2).to(x.dtype), rest], -1)

    return Trial(function, inputs, {"interleaved": interleaved})


CANCELS = (
    Allowance(
        32,
        "These subtract a query's mean slope from each slope, so the error follows the slopes and not the"
        " result. In a tensor of a few elements, PyTorch's own may be small by luck.",
        outputs=("grad_q", "grad_k"),
        dtypes=("f32", "f64"),
    ),
)

test_ops = against_pytorch(
    [
        Case("attention", plain, allowances=CANCELS),
        Case("attention", masked, allowances=CANCELS, label="masked"),
        Case("attention", cached, allowances=CANCELS, label="cached"),
        Case("attention", windowed, allowances=CANCELS, label="windowed"),
        Case("attention", capped, allowances=CANCELS, label="capped"),
        Case("rope", rope),
    ]
)


@pytest.mark.parametrize(
    ("dtype", "queries", "block_size", "window"),
    [("f32", 1, 16, None), ("f32", 40, 5, 30), ("bf16", 9, 32, None)],
)
def test_a_paged_cache(kiln, dtype, queries, block_size, window):
    draw, width = Draw(dtype, 1), 150 // block_size
    inputs = {
        "q": draw.normal((3, 4, queries, 24)),
        "k": draw.normal((50, 2, block_size, 24)),
        "v": draw.normal((50, 2, block_size, 40)),
        "block_table": draw.integers((3, width), 0, 49),
        "key_length": torch.tensor([width * block_size, 47, 3]),
        "query_length": torch.tensor([queries, 1, min(queries, 3)]),
    }

    def one_by_one(tensors):
        q, k, v, table, key_length, query_length = tensors.values()
        out = q.new_zeros(3, 4, queries, 40)
        for i, (used, asked) in enumerate(zip(key_length, query_length, strict=True)):
            keys, values = (x[table[i]].transpose(0, 1).flatten(1, 2)[:, :used] for x in (k, v))
            age = torch.arange(used - asked, used)[:, None] - torch.arange(used)
            out[i, :, :asked] = attend(
                q[i, :, :asked], keys, values, attn_mask=(age >= 0) & (age < (window or 999))
            )
        return {"out": out}

    Peer(one_by_one, inputs).judge("out", kiln.run("attention", inputs, causal=True, window=window)["out"], 8)
