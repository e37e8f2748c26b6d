"""Quantised weights against the gguf package and PyTorch."""

import gguf
import pytest
import torch
from harness import Case, Draw, Kiln, Trial, against_pytorch
from torch.nn import functional

# Where each format's block has its f16s.
SCALES = {
    "q4_0": [0],
    "q4_1": [0, 2],
    "q5_0": [0],
    "q5_1": [0, 2],
    "q8_0": [0],
    "q4_k": [0, 2],
    "q5_k": [0, 2],
    "q6_k": [208],
}


def blocks(draw, leading, name=None):
    """Random blocks, and the weights that the gguf package finds in them."""
    name = name or draw.choice(*SCALES)
    kind = gguf.GGMLQuantizationType[name.upper()]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    count = draw.size(9 if weights == 32 else 3)
    packed = (draw.normal((*leading, count, size), dtype=torch.float32) * 1e4).long().to(torch.uint8)
    if packed.numel() == 0:
        return packed.flatten(-2), torch.zeros((*leading, count * weights)), {"format": name}
    for at in SCALES[name]:
        packed[..., at : at + 2] = (
            (draw.normal((*leading, count, 1), dtype=torch.float32) / 256).half().view(torch.uint8)
        )
    return (
        packed.flatten(-2),
        torch.tensor(gguf.dequantize(packed.flatten(-2).numpy(), kind)),
        {"format": name},
    )


def quantized_linear(draw):
    packed, weights, attributes = blocks(draw, (draw.size(),))
    inputs = {"input": draw.normal((*draw.shape(0, 2, elements=6), weights.shape[1])), "weight": packed}
    return Trial(lambda x, _: functional.linear(x, weights.to(x.dtype)), inputs, attributes)


test_ops = against_pytorch([Case("quantized_linear", quantized_linear, dtypes=("f32", "f16", "bf16"))])


def in_8_bits(x):
    runs = x.float().unflatten(-1, (-1, 32))
    step = runs.abs().amax(-1, keepdim=True) / 127
    return ((runs * (1 / step)).nan_to_num().round().double() * step).flatten(-2)


def check_product(kiln, name, rows, quantize_input, dtype="f32"):
    draw = Draw(dtype, 1)
    packed, weights, attributes = blocks(draw, (70,), name)
    x = draw.normal((rows, weights.shape[1]))
    x[-1, :32] = 0
    inputs = {"input": x, "weight": packed}
    out = kiln.run("quantized_linear", inputs, quantize_input=quantize_input, **attributes)["out"]
    expected = functional.linear(in_8_bits(x) if quantize_input else x.double(), weights.double())
    rtol = 0 if dtype == "f32" else torch.finfo(draw.dtype).eps
    torch.testing.assert_close(out.double(), expected, rtol=rtol, atol=2e-6 * expected.abs().max().item())
    return out


@pytest.mark.parametrize("name", SCALES)
@pytest.mark.parametrize("quantize_input", [False, True])
def test_each_format_multiplies_few_rows_and_many(kiln, name, quantize_input):
    for rows in (2, 67):
        check_product(kiln, name, rows, quantize_input)


@pytest.mark.parametrize("name", SCALES)
def test_each_format_on_matrix_units(name, tmp_path):
    for dtype, quantize_input in [("f32", True), ("bf16" if name == "q8_0" else "f16", False)]:
        check_product(Kiln("cuda", tmp_path), name, 67, quantize_input, dtype)


def test_a_run_that_cannot_be_quantised_spoils_only_its_own_row(kiln):
    packed, weights, attributes = blocks(Draw("f32", 1), (3,), "q4_0")
    x = torch.ones(4, weights.shape[1])
    x[0, 5], x[1, 7], x[2] = torch.nan, torch.inf, 1e-38
    out = kiln.run("quantized_linear", {"input": x, "weight": packed}, quantize_input=True, **attributes)[
        "out"
    ]
    assert out[:2].isnan().all()
    torch.testing.assert_close(out[2:], functional.linear(x[2:], weights))


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, "f32") for name in SCALES), ("q4_0", "f16"), ("q6_k", "bf16")]
)
def test_dequantize_gives_the_bits_of_gguf(kiln, name, dtype):
    draw = Draw(dtype, 0)
    packed, weights, attributes = blocks(draw, draw.shape(0, 2, elements=9), name)
    out = kiln.run("dequantize", {"input": packed}, dtype=dtype, **attributes)["out"]
    assert torch.equal(out.view(torch.uint8), weights.to(draw.dtype).view(torch.uint8))
