"""conv2d_backward on the real tensors of a training step of a pretrained ResNet-18."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from PIL import Image
from safetensors.torch import load_file
from support import as_flags, ir_eval, save
from torch.nn import functional

MODEL = "timm/resnet18.a1_in1k"
# A 7x7 layer of stride 2, a 3x3 layer, and a 1x1 layer of stride 2.
LAYERS = ["conv1", "layer1.0.conv1", "layer2.0.downsample.0"]
MILITARY_UNIFORM = 652
TOLERANCE = 1e-4  # Of each tensor's largest magnitude.


@dataclass
class Convolution:
    input: torch.Tensor
    weight: torch.Tensor
    out: torch.Tensor
    attributes: dict


class ResNet18:
    """The model, keeping the tensors of each convolution."""

    def __init__(self, weights):
        self.weights = weights
        self.convolutions = {}

    def conv_norm(self, x, conv, norm, stride):
        weight = self.weights[f"{conv}.weight"]
        attributes = {"stride": stride, "padding": weight.shape[-1] // 2}
        out = functional.conv2d(x, weight, **attributes)
        self.convolutions[conv] = Convolution(x, weight, out, attributes)
        statistics = [
            self.weights[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")
        ]
        return functional.batch_norm(out, *statistics)

    def block(self, x, name, stride):
        y = self.conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
        y = self.conv_norm(y, f"{name}.conv2", f"{name}.bn2", 1)
        if stride != 1:
            x = self.conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return (x + y).relu()

    def logits(self, images):
        x = functional.max_pool2d(self.conv_norm(images, "conv1", "bn1", 2).relu(), 3, 2, 1)
        for layer in (1, 2, 3, 4):
            x = self.block(x, f"layer{layer}.0", 1 if layer == 1 else 2)
            x = self.block(x, f"layer{layer}.1", 1)
        return functional.linear(x.mean((2, 3)), self.weights["fc.weight"], self.weights["fc.bias"])


def photographs():
    """Two crops of matplotlib's portrait of Grace Hopper, normalised as ImageNet models expect."""
    portrait = Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False))
    crops = [portrait.crop(box).resize((224, 224)) for box in [(0, 88, 512, 600), (32, 20, 480, 468)]]
    pixels = torch.tensor(np.stack(crops)) / 255
    pixels = (pixels - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    return pixels.permute(0, 3, 1, 2).contiguous()


@pytest.fixture(scope="module")
def step():
    """The convolutions of one forward pass, and its loss."""
    model = ResNet18(load_file(hf_hub_download(MODEL, "model.safetensors")))
    logits = model.logits(photographs().requires_grad_())
    assert MILITARY_UNIFORM in logits[0].topk(5).indices, "the model is put together wrongly"
    return model.convolutions, functional.cross_entropy(logits, torch.tensor([MILITARY_UNIFORM] * 2))


@pytest.mark.parametrize("backend", ["cpu", "vulkan"])
@pytest.mark.parametrize("layer", LAYERS)
def test_backward_matches_autograd(step, tmp_path, layer, backend):
    convolutions, loss = step
    conv = convolutions[layer]
    (grad_out,) = torch.autograd.grad(loss, conv.out, retain_graph=True)
    # The layer once more, alone and with a bias: its input also feeds other layers.
    leaves = [x.detach().requires_grad_() for x in (conv.input, conv.weight, torch.zeros(len(conv.weight)))]
    gradients = torch.autograd.grad(functional.conv2d(*leaves, **conv.attributes), leaves, grad_out)
    expected = dict(zip(["grad_input", "grad_weight", "grad_bias"], gradients, strict=True))

    given = save(
        {"input": conv.input, "weight": conv.weight, "grad_out": grad_out}, tmp_path / "in.safetensors"
    )
    command = ["conv2d_backward", *as_flags(conv.attributes), "--backend", backend, "--inputs", given]
    command += [
        "--expect",
        tmp_path / "expected.safetensors",
        "--rtol",
        0,
        "--atol",
        0,
        "--mtol",
        TOLERANCE,
    ]
    save(expected, tmp_path / "expected.safetensors")
    ir_eval(*command)

    save(
        {**expected, "grad_weight": expected["grad_weight"] * (1 + 3 * TOLERANCE)},
        tmp_path / "expected.safetensors",
    )
    ir_eval(*command, status=1)
