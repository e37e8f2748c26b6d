"""Thirty layers and two whole networks at batch 1, as steps that become a kiln graph and an ONNX model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file


@dataclass(frozen=True)
class Step:
    """One of kiln's ops, or a tensor."""

    name: str
    op: str
    inputs: tuple[str, ...]
    attributes: dict[str, Any]


@dataclass
class Network:
    """Each method adds steps, and returns the name of the last one's result."""

    steps: list[Step] = field(default_factory=list)
    inputs: dict[str, NDArray[Any]] = field(default_factory=dict)
    weights: dict[str, NDArray[Any]] = field(default_factory=dict)
    onnx_file: str = ""  # A published model, which the peers then run in place of the steps.
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def __call__(self, op: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        self.steps.append(Step(name or f"v{len(self.steps)}", op, inputs, attributes))
        return self.steps[-1].name

    def input(self, name: str, data: NDArray[Any]) -> str:
        self.inputs[name] = data
        return self("input", name=name, shape=data.shape, is_integer=data.dtype == np.int64)

    def weight(self, data: NDArray[Any]) -> str:
        name = self("weight", shape=data.shape)
        self.weights[name] = np.array(data, np.float32)
        return name

    def random_input(self, *shape: int) -> str:
        return self.input("x", self.random.standard_normal(shape, np.float32))

    def random_weight(self, *shape: int) -> str:
        return self.weight(self.random.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:])))


Recipe = Callable[[Network], object]


def conv(channels: int, side: int, outputs: int, kernel: int, stride: int = 1, then: str = "") -> Recipe:
    """With a bias, which stands for a folded batch norm. No `outputs` makes it depthwise."""

    def recipe(net: Network) -> object:
        x = net(
            "conv2d",
            net.random_input(1, channels, side, side),
            net.random_weight(outputs or channels, channels if outputs else 1, kernel, kernel),
            net.random_weight(outputs or channels),
            stride=stride,
            padding=0 if stride == kernel else kernel // 2,
            groups=1 if outputs else channels,
        )
        if then == "relu6":
            return net("clamp", x, min=0, max=6)
        return net(then, x) if then else x

    return recipe


def linear(rows: int, depth: int, outputs: int, then: str = "") -> Recipe:
    def recipe(net: Network) -> object:
        weights = net.random_weight(outputs, depth), net.random_weight(outputs)
        x = net("linear", net.random_input(rows, depth), *weights)
        return net(then, x) if then else x

    return recipe


def layer_norm(rows: int, length: int) -> Recipe:
    return lambda net: net(
        "layer_norm", net.random_input(rows, length), *map(net.random_weight, [length] * 2), eps=1e-6
    )


# ResNet-18 and -50, MobileNetV2, ConvNeXt-T and ViT-B/16, on images of 224 by 224.
LAYERS: dict[str, Recipe] = {
    "ResNet 7x7, stride 2, 3x224x224 to 64": conv(3, 224, 64, 7, 2, "relu"),
    "ResNet max pool 3x3, stride 2, 64x112x112": lambda net: net(
        "max_pool2d", net.random_input(1, 64, 112, 112), kernel_size=3, stride=2, padding=1
    ),
    "ResNet 3x3, 64x56x56 to 64": conv(64, 56, 64, 3, 1, "relu"),
    "ResNet 3x3, 128x28x28 to 128": conv(128, 28, 128, 3, 1, "relu"),
    "ResNet 3x3, 256x14x14 to 256": conv(256, 14, 256, 3, 1, "relu"),
    "ResNet 3x3, 512x7x7 to 512": conv(512, 7, 512, 3, 1, "relu"),
    "ResNet 3x3, stride 2, 64x56x56 to 128": conv(64, 56, 128, 3, 2, "relu"),
    "ResNet 3x3, stride 2, 256x14x14 to 512": conv(256, 14, 512, 3, 2, "relu"),
    "ResNet 1x1, 64x56x56 to 256": conv(64, 56, 256, 1),
    "ResNet 1x1, 1024x14x14 to 256": conv(1024, 14, 256, 1, 1, "relu"),
    "ResNet 1x1, 512x7x7 to 2048": conv(512, 7, 2048, 1),
    "ResNet 1x1, stride 2, 256x56x56 to 512": conv(256, 56, 512, 1, 2),
    "MobileNet 3x3, stride 2, 3x224x224 to 32": conv(3, 224, 32, 3, 2, "relu6"),
    "MobileNet depthwise 3x3, 32x112x112": conv(32, 112, 0, 3, 1, "relu6"),
    "MobileNet depthwise 3x3, stride 2, 144x56x56": conv(144, 56, 0, 3, 2, "relu6"),
    "MobileNet depthwise 3x3, 384x14x14": conv(384, 14, 0, 3, 1, "relu6"),
    "MobileNet depthwise 3x3, 960x7x7": conv(960, 7, 0, 3, 1, "relu6"),
    "MobileNet 1x1, 24x56x56 to 144": conv(24, 56, 144, 1, 1, "relu6"),
    "MobileNet 1x1, 576x14x14 to 96": conv(576, 14, 96, 1),
    "MobileNet global mean, 1280x7x7": lambda net: net(
        "mean", net.random_input(1, 1280, 7, 7), axes=[2, 3], keepdim=True
    ),
    "ConvNeXt 4x4, stride 4, 3x224x224 to 96": conv(3, 224, 96, 4, 4),
    "ConvNeXt depthwise 7x7, 96x56x56": conv(96, 56, 0, 7),
    "ConvNeXt depthwise 7x7, 384x14x14": conv(384, 14, 0, 7),
    "ConvNeXt layer norm, 3136x96": layer_norm(3136, 96),
    "ConvNeXt linear and GELU, 784x192 to 768": linear(784, 192, 768, "gelu"),
    "ViT 16x16, stride 16, 3x224x224 to 768": conv(3, 224, 768, 16, 16),
    "ViT linear, 197x768 to 2304": linear(197, 768, 2304),
    "ViT linear, 197x3072 to 768": linear(197, 3072, 768),
    "ViT softmax, 12x197x197": lambda net: net("softmax", net.random_input(12, 197, 197), axis=-1),
    "ViT layer norm, 197x768": layer_norm(197, 768),
}


def checkpoint(net: Network, repository: str) -> Callable[..., list[str]]:
    """Makes weights of the tensors whose names have a prefix, and then each of some endings."""
    tensors = load_file(hf_hub_download(repository, "model.safetensors"))
    return lambda prefix, *endings: [
        net.weight(tensors[f"{prefix}.{ending}"]) for ending in endings or ("weight", "bias")
    ]


def resnet18(net: Network) -> None:
    weights = checkpoint(net, "timm/resnet18.a1_in1k")

    def unit(x: str, conv: str, norm: str, stride: int, padding: int) -> str:
        x = net("conv2d", x, *weights(conv, "weight"), stride=stride, padding=padding, groups=1)
        return net("batch_norm", x, *weights(norm, "weight", "bias", "running_mean", "running_var"))

    x = net("relu", unit(net.random_input(1, 3, 224, 224), "conv1", "bn1", 2, 3))
    x = net("max_pool2d", x, kernel_size=3, stride=2, padding=1)
    for number in range(8):
        block, stride = f"layer{number // 2 + 1}.{number % 2}", 2 if number in (2, 4, 6) else 1
        skip = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", 2, 0) if stride == 2 else x
        x = net("relu", unit(x, f"{block}.conv1", f"{block}.bn1", stride, 1))
        x = net("relu", net("add", unit(x, f"{block}.conv2", f"{block}.bn2", 1, 1), skip))
    net("linear", net("reshape", net("mean", x, axes=[2, 3], keepdim=True), shape=[1, 512]), *weights("fc"))


def minilm(net: Network, tokens: int = 128, heads: int = 12) -> None:
    """The encoder's last hidden state. The mask hides a few tokens of padding."""
    net.onnx_file = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    weights = checkpoint(net, "sentence-transformers/all-MiniLM-L6-v2")
    indices = {
        "word": net.input("input_ids", net.random.integers(1000, 30000, (1, tokens))),
        "token_type": net.input("token_type_ids", np.zeros((1, tokens), np.int64)),
        "position": net("arange", shape=[tokens]),
    }
    mask = net.input("attention_mask", (np.arange(tokens)[None] < tokens - 3).astype(np.int64))
    mask = net("cast", mask, dtype="bool")
    word, kind, position = (
        net("embedding", each, *weights(f"embeddings.{name}_embeddings", "weight"))
        for name, each in indices.items()
    )

    def add_and_norm(x: str, y: str, prefix: str) -> str:
        return net("layer_norm", net("add", x, y), *weights(f"{prefix}.LayerNorm"), eps=1e-12)

    def by_head(x: str, prefix: str) -> str:
        x = net("reshape", net("linear", x, *weights(prefix)), shape=[1, tokens, heads, -1])
        return net("transpose", x, axes=[0, 2, 1, 3])

    def close(x: str, y: str, prefix: str) -> str:
        return add_and_norm(x, net("linear", y, *weights(f"{prefix}.dense")), prefix)

    x = add_and_norm(net("add", word, kind), position, "embeddings")
    for layer in (f"encoder.layer.{number}" for number in range(6)):
        q, k, v = (by_head(x, f"{layer}.attention.self.{part}") for part in ("query", "key", "value"))
        y = net("transpose", net("attention", q, k, v, mask), axes=[0, 2, 1, 3])
        x = close(x, net("reshape", y, shape=[1, tokens, -1]), f"{layer}.attention.output")
        y = net("gelu", net("linear", x, *weights(f"{layer}.intermediate.dense")))
        x = close(x, y, f"{layer}.output")


MODELS: dict[str, Recipe] = {"ResNet-18": resnet18, "all-MiniLM-L6-v2, 128 tokens": minilm}
