"""The adapter's attention and rotary embedding."""

import math

import numpy as np
from adapter import operator
from runner import LeftOutError


def by_head(kiln, x, heads):
    return kiln.transpose(input=x.reshape(*x.shape[:2], heads, -1), axes=[0, 2, 1, 3])


def by_token(kiln, x):
    return kiln.transpose(input=x, axes=[0, 2, 1, 3]).reshape(x.shape[0], x.shape[2], -1)


def scores_of(kiln, q, k, mask, past, causal, scale, mode):
    """What `attention` never holds, at the stage that ONNX's fourth output asks for."""
    grouped = q.reshape(*k.shape[:2], -1, q.shape[-1])
    scores = kiln.matmul(lhs=grouped, rhs=k, transpose_rhs=True).reshape(*q.shape[:3], -1)
    scores = kiln.scaled(scores, scale or 1 / math.sqrt(q.shape[-1]))
    if mode > 0 and mask is not None:
        scores = kiln.add(lhs=scores, rhs=mask)
    if mode > 0 and causal:
        visible = kiln.le(
            lhs=np.arange(scores.shape[3]), rhs=np.arange(past, past + scores.shape[2])[:, None]
        )
        scores = kiln.where(condition=visible, lhs=scores, rhs=np.array(-math.inf, scores.dtype))
    return kiln.softmax(input=scores) if mode == 3 else scores


@operator("Attention")
def attention(kiln, q, k, v, mask=None, past_k=None, past_v=None, lengths=None, **attributes):
    softcap = attributes.get("softcap") or None
    if softcap and mask is not None:
        raise LeftOutError("a soft cap that is applied after the mask")
    is_flat = q.ndim == 3
    if is_flat:
        q = by_head(kiln, q, attributes["q_num_heads"])
        k, v = (by_head(kiln, x, attributes["kv_num_heads"]) for x in (k, v))
    if past_k is not None:
        k, v = kiln.joined([past_k, k], 2), kiln.joined([past_v, v], 2)
    if mask is not None and mask.shape[-1] < k.shape[2]:
        mask = kiln.pad(input=mask, pad=[0, k.shape[2] - mask.shape[-1]], value=-math.inf)
    causal, scale = bool(attributes.get("is_causal")), attributes.get("scale")
    past = 0 if past_k is None else past_k.shape[2]
    if causal and past:
        lengths = np.array(past + q.shape[2])
    out = kiln.attention(
        q=q, k=k, v=v, mask=mask, key_length=lengths, causal=causal, scale=scale, softcap=softcap
    )
    mode = attributes.get("qk_matmul_output_mode", 0)
    return (
        by_token(kiln, out) if is_flat else out,
        k,
        v,
        lambda: scores_of(kiln, q, k, mask, past, causal, scale, mode),
    )


@operator("RotaryEmbedding")
def rope(kiln, x, cos, sin, positions=None, interleaved=0, num_heads=None, **_):
    # The angles are shared by the heads, whose axis is the third in a flat input and otherwise the second.
    heads = 2 if x.ndim == 3 else 1
    if positions is None:
        cos, sin = np.expand_dims(cos, heads), np.expand_dims(sin, heads)
    else:
        positions = np.expand_dims(positions, heads)
    split = x.reshape(*x.shape[:2], num_heads, -1) if x.ndim == 3 else x
    return kiln.rope(
        input=split, cos=cos, sin=sin, positions=positions, interleaved=bool(interleaved)
    ).reshape(x.shape)
