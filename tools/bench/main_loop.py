"""Counts the machine instructions that a kernel's loops spend on each matrix instruction. It needs no card.

Run it with tools/main_loop.sh. Both kiln's PTX and Triton's go through the assembler that comes with Triton.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import triton

from . import triton_kernels

MATRIX_OPCODES = ("HMMA", "IMMA")


class AssemblyError(Exception):
    """What one of NVIDIA's tools said."""


@dataclass(frozen=True)
class Loop:
    opcodes: Counter[str]

    @property
    def matrix_instructions(self) -> int:
        return sum(self.opcodes[name] for name in MATRIX_OPCODES)

    @property
    def ratio(self) -> float:
        return self.opcodes.total() / self.matrix_instructions


@dataclass(frozen=True)
class Kernel:
    name: str
    registers: int
    spilled_bytes: int
    loops: list[
        Loop
    ]  # Those with matrix instructions. An inner loop comes first, and counts once in the outer.


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if done.returncode != 0:
        raise AssemblyError(done.stdout.strip())
    return done.stdout


def find_loops(listing: str) -> list[Loop]:
    """A loop runs from a label to the last branch back to it."""
    opcodes: list[str] = []
    starts: dict[str, int] = {}
    ends: dict[str, int] = {}
    for line in listing.splitlines():
        if label := re.match(r"(\.L\w+):", line):
            starts[label[1]] = len(opcodes)
        elif instruction := re.match(r"\s*/\*\w+\*/\s+(?:@\S+\s+)?(\w+)", line):
            opcodes.append(instruction[1])
            target = re.search(r"(?:BRA|CALL).*`\((\.L\w+)\)", line)
            if target and target[1] in starts:
                ends[target[1]] = len(opcodes)
    loops = (Loop(Counter(opcodes[starts[name] : ends[name]])) for name in sorted(ends, key=ends.__getitem__))
    return [loop for loop in loops if loop.matrix_instructions > 0]


def assemble(ptx: str, arch: str) -> list[Kernel]:
    with tempfile.TemporaryDirectory() as folder:
        source, binary = Path(folder, "in.ptx"), Path(folder, "out.cubin")
        source.write_text(ptx)
        log = _run(triton.knobs.nvidia.ptxas.path, "-v", f"-arch={arch}", source, "-o", binary)
        sections = re.split(
            r"^\.text\.(\S+):$", _run(triton.knobs.nvidia.nvdisasm.path, "-c", binary), flags=re.M
        )
    listings = dict(zip(sections[1::2], sections[2::2], strict=True))
    entries = re.findall(r"entry function '(\S+)'.*?(\d+) bytes spill stores.*?Used (\d+) reg", log, re.S)
    return [
        Kernel(name, int(used), int(spilled), find_loops(listings[name])) for name, spilled, used in entries
    ]


def _sizes(text: str, count: int) -> list[int]:
    if not re.fullmatch("x".join([r"\d+"] * count), text):
        raise argparse.ArgumentTypeError(f"give {count} numbers joined by x")
    return [int(size) for size in text.split("x")]


def _ptx_for(options: argparse.Namespace) -> str:
    schedule = {"warps": options.warps, "stages": options.stages}
    if options.product:
        m, n, k = options.product
        return triton_kernels.product((m, n, k), transpose_b=options.transpose_b, **schedule).ptx
    if options.attention:
        m, n, d = options.attention
        return triton_kernels.attention(d, (m, n), **schedule).ptx
    return Path(options.file).read_text()


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/main_loop.sh", description=__doc__.splitlines()[0])
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("file", nargs="?", help="PTX, as from `ir-dump --emit ptx`")
    for name, sizes in (("product", "MxNxK"), ("attention", "QUERIESxKEYSxD")):
        about = f"Triton's f16 {name} for sm_80, at this tile"
        what.add_argument(f"--{name}", metavar=sizes, type=lambda text: _sizes(text, 3), help=about)
    parser.add_argument("--warps", type=int, default=4, help="for Triton; 4 by default")
    parser.add_argument("--stages", type=int, default=3, help="for Triton; 3 by default")
    parser.add_argument("--transpose-b", action="store_true", help="for Triton's product")
    parser.add_argument("--arch", action="append", help="may be repeated; sm_80 and sm_90 by default")
    options = parser.parse_args()
    try:
        ptx = _ptx_for(options)
        results = {arch: assemble(ptx, arch) for arch in options.arch or ("sm_80", "sm_90")}
    except (OSError, UnicodeError, AssemblyError, triton.TritonError) as error:
        fix = "give PTX that this ptxas reads, for no newer a card than --arch, or a tile of powers of two."
        print(f"error: {error}\nFix: {fix}", file=sys.stderr)
        return 2
    for arch, kernels in results.items():
        for kernel in kernels:
            usage = f"{kernel.registers} registers, {kernel.spilled_bytes} bytes spilled"
            print(f"{kernel.name} for {arch}: {usage}")
            for loop in kernel.loops:
                print(f"  loop: {loop.opcodes.total()} / {loop.matrix_instructions} = {loop.ratio:.2f}")
                print("   ", ", ".join(f"{count} {name}" for name, count in loop.opcodes.most_common()))
    return 0


if __name__ == "__main__":
    sys.exit(main())
