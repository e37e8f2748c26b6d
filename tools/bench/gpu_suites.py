"""What is run on a GPU. Each list has a small form, for rehearsing on simulated devices."""

from dataclasses import dataclass

from . import transformer
from .suites import HEADLINE, SMALL_CONVOLUTION, SWEEP, TRANSFORMER
from .workload import Workload
from .workloads import (
    attention,
    conv2d_backward,
    gated_delta_rule,
    layer_norm,
    ln_scale_backward,
    matmul,
    mul_backward,
    smooth_l1,
    softmax,
)


@dataclass(frozen=True)
class Row:
    """A workload in one float type."""

    workload: Workload
    dtype: str

    @property
    def name(self) -> str:
        """What a filter is matched against."""
        return f"{self.workload.name}, {self.dtype}"


def timed_rows(small: bool) -> dict[str, Row]:
    """The headline workloads at sizes that fill a card. torch.compile is slowest on the last."""
    in_every_type = [
        matmul(33, 24, 40) if small else matmul(4096, 4096, 4096),
        attention((1, 2, 20, 16) if small else (4, 12, 2048, 64), causal=True),
        softmax((9, 70) if small else (16_384, 2048)),
        layer_norm(9, 70) if small else layer_norm(16_384, 2048),
        conv2d_backward((1, 3, 6, 5), 4) if small else conv2d_backward((32, 64, 56, 56), 64),
    ]
    in_f32 = [
        ln_scale_backward(999 if small else 2**25),
        smooth_l1(999 if small else 2**25),
        mul_backward((3, 8, 20), (8, 1)) if small else mul_backward((128, 512, 512), (512, 1)),
        *([] if small else [SMALL_CONVOLUTION]),
    ]
    rows = [
        *(Row(workload, "f32") for workload in [*in_every_type, *in_f32]),
        *(Row(workload, dtype) for dtype in ("f16", "bf16") for workload in in_every_type),
        Row(gated_delta_rule(2, 6, 16) if small else gated_delta_rule(16, 1024, 128), "f32"),
    ]
    return {row.name: row for row in rows}


def checked_workloads(small: bool) -> dict[str, Workload]:
    """Those of the CPU's benchmark, whose results are only held against PyTorch's."""
    workloads = [*HEADLINE, *TRANSFORMER, *SWEEP]
    if small:
        workloads = [
            matmul(5, 9, 7, batch=(2,), transposed=True),
            transformer.gelu((9, 70)),
            transformer.column_sums((9, 70)),
            transformer.transpose((9, 70)),
            transformer.scatter_add(9, 70, places=4),
            transformer.linear((2, 5, 9), 7),
            transformer.layer_norm_backward(9, 70),
            transformer.attention_backward((1, 2, 20, 16)),
            transformer.cross_entropy(9, 70),
            transformer.adamw(999),
        ]
    return {workload.name: workload for workload in workloads}
