"""A workload is an op, its inputs, and the same computation for each peer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
Tensors = dict[str, NDArray[Any]]
Form = Callable[..., Sequence[Any]]  # From the inputs to the outputs, both in order.


@dataclass(frozen=True)
class Workload:
    """A peer may have several forms of the computation, and is credited with its fastest."""

    op: str
    size: str
    inputs: Callable[[], Tensors]
    outputs: Sequence[str]
    torch_forms: Sequence[Form]
    jax_forms: Sequence[Form]
    attributes: Sequence[str] = ()
    flops: int = 0  # Left at 0 where only memory limits it.
    own_kernel: str = ""  # A file in kernels/ that computes the same, written as a user would.
    for_kiln: Callable[[Tensors], Tensors] = dict  # Where kiln's inputs are not the peers'.
    winograd: bool = False  # A convolution that kiln computes by F(2x2, 3x3) on the CPU.

    @property
    def cpu_flops(self) -> int:
        """Winograd's method takes 16 products for a tile where the direct convolution takes 36."""
        return self.flops * 16 // 36 if self.winograd else self.flops

    @property
    def name(self) -> str:
        """What a filter is matched against."""
        return f"{self.op}, {self.size}"


def normal(**shapes: Shape) -> Tensors:
    """Seeded, and normally distributed."""
    generator = np.random.default_rng(0)
    return {name: generator.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def words(shape: Shape) -> str:
    """Such as 4096x1024, or 2^22."""
    if len(shape) == 1 and shape[0].bit_count() == 1 and shape[0] >= 2**16:
        return f"2^{shape[0].bit_length() - 1}"
    return "x".join(map(str, shape))
