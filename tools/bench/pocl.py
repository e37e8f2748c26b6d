"""Times ten textbook GPU kernels on the CPU: each as kiln compiles it, and its OpenCL twin on PoCL."""

import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kiln
import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from .machine import CORES, processor_name
from .timing import median_ms, run_for

KERNELS = Path(__file__).parent / "kernels"
ROUNDS = 3
TOLERANCE = 1e-4  # Of the largest magnitude, for floats. Integers must be equal.
Shape = tuple[int, ...]
LINES: tuple[Shape, ...] = ((64,), (256,), (1024,))
SQUARES: tuple[Shape, ...] = ((8, 8), (16, 16), (32, 32))


@dataclass(frozen=True)
class Case:
    """A file in kernels/, and the kernel of that name in textbook.cl."""

    name: str
    label: str
    arguments: dict[str, Any]  # In the OpenCL kernel's order. Its last is `out`.
    invocations: Callable[[int], Shape]  # For a workgroup of that size along x.
    workgroups: tuple[Shape, ...] = LINES  # Those that PoCL may choose from.


def cases() -> Iterator[Case]:
    """No size is a constant in either kernel."""
    random = np.random.default_rng(0)

    def normal(*shape: int) -> NDArray[np.float32]:
        return random.standard_normal(shape, np.float32)

    start = np.cumsum([0, *random.integers(33, size=100_000)]).astype(np.uint32)
    count = int(start[-1])
    matrix = {"start": start, "column": random.integers(100_000, size=count, dtype=np.uint32)}
    yield Case(
        "sparse_rows",
        "100,000 rows of 0 to 32",
        matrix | {"value": normal(count), "x": normal(100_000), "bounds": len(start)},
        lambda _: (100_000,),
    )
    # The first has its middle axes swapped, and the second is one number for each channel.
    strides = {"a0": 32 * 50 * 200, "a1": 200, "a2": 32 * 200, "a3": 1, "b0": 0, "b1": 1, "b2": 0, "b3": 0}
    n = 8 * 32 * 50 * 200
    yield Case(
        "strided_add",
        "8x32x50x200",
        {"a": normal(n), "b": normal(32), "n": n, "size1": 32, "size2": 50, "size3": 200} | strides,
        lambda _: (n,),
    )
    yield Case(
        "tiled_matmul",
        "512x512x512",
        {"lhs": normal(512, 512), "rhs": normal(512, 512), "m": 512, "n": 512, "depth": 512},
        lambda _: (512, 512),
        SQUARES,
    )
    yield Case(
        "transpose",
        "2000x2000",
        {"x": normal(2000, 2000), "rows": 2000, "columns": 2000},
        lambda _: (2000, 2000),
        SQUARES,
    )
    yield Case(
        "reduction",
        "2^22",
        {"x": random.integers(1000, size=2**22, dtype=np.uint32), "n": 2**22},
        lambda _: (2**21,),
    )
    yield Case(
        "prefix_sum",
        "512x4096",
        {"x": normal(512, 4096), "rows": 512, "columns": 4096},
        lambda size: (512 * size,),
    )
    yield Case(
        "histogram",
        "2^22 bytes",
        {"x": random.integers(256, size=2**22, dtype=np.uint8), "n": 2**22},
        lambda size: (2**22 // 16384 * size,),
    )
    yield Case(
        "convolution",
        "1000x1000 by 5x5",
        {"x": normal(1000, 1000), "filter": normal(5, 5), "height": 1000, "width": 1000, "taps": 5},
        lambda _: (1000, 1000),
        SQUARES,
    )
    yield Case("n_body", "4096", {"body": np.abs(normal(4096, 4)), "n": 4096}, lambda _: (4096,))
    yield Case(
        "mandelbrot",
        "500x500, up to 256 steps",
        {"height": 500, "width": 500, "limit": 256, "pitch": 0.005},
        lambda _: (500, 500),
        SQUARES,
    )


class Pocl:
    """Its CPU device."""

    def __init__(self) -> None:
        self.platform = next(each for each in cl.get_platforms() if "Portable Computing" in each.name)
        self._context = cl.Context(self.platform.get_devices(cl.device_type.CPU)[:1])
        self._queue = cl.CommandQueue(self._context)
        self._programs: dict[int, Any] = {}

    def _argument(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return cl.Buffer(self._context, cl.mem_flags.COPY_HOST_PTR, hostbuf=value)
        return np.float32(value) if isinstance(value, float) else np.uint32(value)

    def checked(self, case: Case, workgroup: Shape, expected: NDArray[Any]) -> Callable[[], object]:
        """What runs the kernel once. Its result must be the expected one."""
        size = workgroup[0]
        if size not in self._programs:
            source = (KERNELS / "textbook.cl").read_text()
            self._programs[size] = cl.Program(self._context, source).build(f"-DSIZE={size}")
        kernel = cl.Kernel(self._programs[size], case.name)
        found = np.zeros_like(expected)
        arguments = [self._argument(value) for value in [*case.arguments.values(), found]]
        kernel.set_args(*arguments)
        grid = tuple(-(-count // size) * size for count in case.invocations(size))

        def run() -> object:
            cl.enqueue_nd_range_kernel(self._queue, kernel, grid, workgroup).wait()
            return arguments  # A kernel does not keep its buffers alive.

        run()
        cl.enqueue_copy(self._queue, found, arguments[-1])
        allowed = TOLERANCE * np.abs(expected).max() if expected.dtype == np.float32 else 0
        if not np.abs(found.astype(np.float64) - expected).max() <= allowed:
            sys.exit(f"{case.name}: PoCL, in workgroups of {workgroup}, and kiln disagree")
        return run


def measure(case: Case, device: kiln.Device, pocl: Pocl) -> float:
    """Prints a row of the table, and returns the speed-up."""
    launch = device.compile(kiln.read_kir(KERNELS / f"{case.name}.kir")).bind(**case.arguments)

    def ours() -> None:
        launch.start()
        launch.wait()

    ours()
    runs = {shape: pocl.checked(case, shape, np.array(launch.outputs["out"])) for shape in case.workgroups}
    best = min(runs, key=lambda shape: min(run_for(0.1, 3, runs[shape], lambda: None)))
    rounds = [(median_ms(ours), median_ms(runs[best])) for _ in range(ROUNDS)]
    kiln_ms, pocl_ms = (statistics.median(times[side] for times in rounds) for side in (0, 1))
    cells = f"{kiln_ms:.3g} | {pocl_ms:.3g} | {'x'.join(map(str, best))} | {pocl_ms / kiln_ms:.2f}x"
    print(f"| `{case.name}`, {case.label} | {cells} |", flush=True)
    return pocl_ms / kiln_ms


def main() -> None:
    """Prints the table. Any arguments choose kernels by a part of their names."""
    chosen = [case for case in cases() if any(text in case.name for text in sys.argv[1:] or [""])]
    if not chosen:
        sys.exit(f"no kernel has such a name\nFix: use one of {', '.join(case.name for case in cases())}.")
    device, pocl = kiln.Device("cpu"), Pocl()
    print(f"{processor_name()}, {CORES} cores; {pocl.platform.version}\n")
    print("| Kernel | kiln | PoCL | Its workgroup | Speed-up |\n|---|---:|---:|---:|---:|")
    speedups = [measure(case, device, pocl) for case in chosen]
    print(f"\nGeometric mean {statistics.geometric_mean(speedups):.2f}x, lowest {min(speedups):.2f}x.")


if __name__ == "__main__":
    main()
