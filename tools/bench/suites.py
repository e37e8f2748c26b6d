"""Which workloads are timed."""

from . import transformer
from .workload import Workload
from .workloads import (
    attention,
    conv2d,
    conv2d_backward,
    gated_delta_rule,
    layer_norm,
    ln_scale_backward,
    matmul,
    mul_backward,
    smooth_l1,
    softmax,
)

SMALL_CONVOLUTION = conv2d_backward((1, 16, 64, 48), 48)

HEADLINE = [
    ln_scale_backward(2**22),
    smooth_l1(2**22),
    mul_backward((16, 512, 512), (512, 1)),
    SMALL_CONVOLUTION,
    conv2d_backward((8, 64, 56, 56), 64),
    gated_delta_rule(16, 1024, 128),
    matmul(1024, 1024, 1024),
    softmax((4096, 1024)),
    layer_norm(4096, 1024),
    attention((1, 12, 1024, 64), causal=True),
]

# Where a tiling might fall off a cliff. A shape stays here even if kiln is slow at it.
SWEEP = [
    ln_scale_backward(65_537),
    ln_scale_backward(1_000_003),
    smooth_l1(100_003),
    smooth_l1(16_777_259),
    mul_backward((1_000_003,), (1,)),
    mul_backward((4096, 1024), (1024,)),
    mul_backward((250_007, 3), (3,)),
    mul_backward((100_003, 7), (100_003, 1)),
    mul_backward((32, 96, 31, 31), (96, 1, 1)),
    conv2d_backward((8, 256, 28, 28), 64, kernel=1),
    conv2d_backward((8, 128, 28, 28), 256, kernel=1, stride=2),
    conv2d_backward((4, 64, 56, 56), 128, stride=2),
    conv2d_backward((2, 3, 224, 224), 64, kernel=7, stride=2),
    conv2d_backward((2, 37, 29, 31), 53),
    conv2d_backward((8, 96, 56, 56), 96, groups=96),
    conv2d_backward((8, 512, 7, 7), 512),
    conv2d_backward((64, 1, 28, 28), 32, kernel=5),
    gated_delta_rule(1, 1024, 64),
    gated_delta_rule(32, 1, 128),
    gated_delta_rule(3, 495, 97),
    gated_delta_rule(128, 64, 32),
    matmul(1021, 1019, 1031),
    matmul(127, 131, 137),
    matmul(1, 4096, 4096),
    matmul(1, 4096, 4096, transposed=True),
    matmul(4096, 4096, 1),
    matmul(8, 2048, 2048),
    matmul(16_384, 64, 64),
    matmul(64, 16_384, 64),
    matmul(2048, 16, 2048),
    matmul(100_003, 3, 3),
    matmul(256, 768, 3072, transposed=True),
    matmul(128, 64, 128, batch=(96,)),
    matmul(8, 8, 8, batch=(4096,)),
    softmax((262_144, 7)),
    softmax((1009, 1013)),
    softmax((32, 50_257)),
    softmax((1, 4_000_037)),
    softmax((1024, 4096), axis=0),
    layer_norm(131_072, 16),
    layer_norm(1576, 768),
    layer_norm(1009, 1013),
    layer_norm(3, 1_000_003),
    attention((1, 12, 1, 64), causal=False, keys=4096),
    attention((8, 12, 197, 64), causal=False),
    attention((1, 1, 4096, 128), causal=True),
    attention((256, 8, 17, 32), causal=False),
    attention((1, 5, 1021, 80), causal=True),
]

TRANSFORMER = [
    transformer.gelu((4096, 3072)),
    transformer.column_sums((4096, 1024)),
    transformer.transpose((4096, 1024)),
    transformer.scatter_add(4096, 768, places=1000),
    transformer.linear((8, 128, 768), 3072),
    conv2d((8, 64, 56, 56), 64),
    transformer.layer_norm_backward(4096, 768),
    transformer.attention_backward((2, 12, 512, 64)),
    transformer.cross_entropy(512, 50_257),
    transformer.adamw(2**22),
]

QUANTISED = transformer.q4_0_product(4096, 4096)

SUITES: dict[str, list[Workload]] = {
    "headline": HEADLINE,
    "sweep": SWEEP,
    "transformer": TRANSFORMER,
    "quantised": [QUANTISED],
}
