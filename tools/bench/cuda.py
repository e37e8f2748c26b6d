"""`--backend cuda`: kiln beside NVIDIA's libraries and a copy, on the first card."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from .contenders import KILN, Kiln, in_process
from .cuda_peer import Peer, UnavailableError, build
from .race import check_agreement, race
from .report import table, time
from .workload import Workload

COPY = "the copy"
PLAIN = "a plain kernel"
LIBRARIES = {
    "matmul": "cuBLAS",
    "conv2d_backward": "cuDNN",
    "softmax": "cuDNN",
    "attention": "cuBLAS and cuDNN",
}


def expect_card(ir_eval: Path) -> None:
    """Passes on what kiln says if it cannot open one."""
    command = [str(ir_eval), "ln_scale", "--fixture", "--backend", "cuda"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        raise UnavailableError(f"kiln cannot run on CUDA here:\n{process.stderr.rstrip()}")


def measure(workload: Workload, kiln: Kiln, peer: Peer, rounds: int) -> list[str]:
    """One row of the table, once both agree with PyTorch on the CPU."""
    print(f"timing {workload.name}", file=sys.stderr)
    inputs = workload.inputs()
    tensors = [torch.tensor(array) for array in inputs.values()]
    standard = in_process("PyTorch", workload, lambda: workload.torch_forms[0](*tensors))
    name = LIBRARIES.get(workload.op, PLAIN)
    theirs = peer.contender(name, workload.op, list(inputs.values()), standard.outputs)
    # It reads and writes as many bytes as the workload must, so the caches help it as much.
    moved = sum(tensor.nbytes for tensor in [*inputs.values(), *standard.outputs.values()])
    half = np.ones(moved // 8, np.float32)
    copy = peer.contender(COPY, "copy", [half], {"out": half})
    with tempfile.TemporaryDirectory() as folder:
        ours = kiln.contenders({KILN: [workload.op, *workload.attributes]}, inputs, Path(folder))
        check_agreement(workload, [standard, theirs, *ours])
        ms = race([*ours, theirs, copy], rounds)
    bandwidth = [f"{moved / ms[COPY] / 1e6:.0f}", f"{ms[COPY] / ms[KILN]:.0%}"]
    return [
        f"`{workload.op}`, {workload.size}",
        time(ms[KILN]),
        name,
        time(ms[name]),
        f"{ms[name] / ms[KILN]:.0%}",
        *(["", ""] if workload.flops else bandwidth),
    ]


def report_on_cuda(workloads: Sequence[Workload], build_folder: Path, rounds: int) -> str:
    """The whole page."""
    ir_eval, library = build_folder / "bin/ir-eval", build_folder / "lib/libkiln_cuda_peer.so"
    expect_card(ir_eval)
    build(library)
    kiln, peer = Kiln(ir_eval, [], "cuda"), Peer(library)
    rows = [measure(each, kiln, peer, rounds) for each in workloads]
    heading = [
        "Workload",
        "kiln, ms",
        "Peer",
        "Peer, ms",
        "Of the peer's speed",
        "Copy, GB/s",
        "Of the copy's bandwidth",
    ]
    method = f"In f32 without TF32. Medians of warm runs by the card's clock; rounds: {rounds}."
    return f"{method}\n\n{table(heading, rows)}\n"
