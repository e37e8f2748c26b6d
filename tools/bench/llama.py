"""kiln-generate beside llama.cpp, on the GGUF files that llama.cpp's own converter and quantiser make."""

import argparse
import ctypes
import json
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gguf import GGUFReader
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from .contenders import BenchmarkError, output_of
from .machine import CORES, processor_name, read_bandwidth
from .models.generate import NEW_TOKENS, PROMPT_TOKENS, SENTENCE, WATCH
from .report import table
from .report import time as figure

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FORMATS = ["BF16", "Q8_0", "Q4_0", "Q4_K_M"]
PEER = [sys.executable, "-P", Path(__file__).with_name("llama_cpp_peer.py")]
MAX_DIVERGENCE = 0.02  # Each rounds its activations and its cache in its own way.
PROSE = Path(__file__).parents[2] / "docs/architecture.md"
PERPLEXITY_TOKENS = 1024

Figures = dict[str, float]


def gguf_file(home: Path, folder: str, name: str) -> Path:
    path = home / f"smollm2-{name}.gguf"
    if not path.exists() and name == "BF16":
        converter = home / "vendor/llama.cpp/convert_hf_to_gguf.py"
        output_of(sys.executable, converter, folder, "--outtype", "bf16", "--outfile", path)
    elif not path.exists():
        output_of(*PEER, "quantize", gguf_file(home, folder, "BF16"), path, name)
    return path


@dataclass(frozen=True)
class Contest:
    """One file of weights."""

    program: Path
    path: Path
    flags: list[str]

    def kiln(self, *arguments: object) -> list[object]:
        return [self.program, self.path, *self.flags, *arguments]

    def race(self, prompt: str, rounds: int) -> tuple[Figures, Figures]:
        """The two take turns. llama.cpp gets the better of its two kinds of attention, figure by figure."""
        command = self.kiln(prompt, "--tokens", NEW_TOKENS)
        runs: dict[str, list[Figures]] = {"kiln": [], "plain": [], "flash": []}
        with tempfile.TemporaryDirectory() as scratch:
            trace = Path(scratch) / "trace.safetensors"
            output_of(*command, "--trace", trace)
            for _ in range(rounds):
                peak = int(output_of(sys.executable, "-S", "-c", WATCH, *command).split()[-1])
                runs["kiln"].append({**json.loads(output_of(*command, "--bench")), "peak": peak})
                for kind in ("plain", "flash"):
                    runs[kind].append(
                        json.loads(output_of(*PEER, "time", self.path, trace, PROMPT_TOKENS, CORES, kind))
                    )
        ours, plain, flash = (
            {key: statistics.median(each[key] for each in own) for key in own[0]} for own in runs.values()
        )
        if not max(plain["divergence"], flash["divergence"]) <= MAX_DIVERGENCE:
            raise BenchmarkError(
                f"kiln-generate and llama.cpp disagree on {self.path.name}: {plain}, {flash}"
            )
        return ours, {key: min(plain[key], flash[key]) for key in plain}

    def perplexities(self, text: str) -> tuple[float, float]:
        tokens = output_of(*self.kiln(text, "--tokenize")).split()
        theirs = output_of(*PEER, "perplexity", self.path, CORES, *tokens)
        return float(output_of(*self.kiln(text, "--perplexity", "--tokens", 1))), float(theirs)


def compared(ours: float, theirs: float) -> list[str]:
    return [figure(ours), figure(theirs), f"{theirs / ours:.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench.sh llama", description=__doc__)
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("home", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--format", action="append", choices=FORMATS, help="only this one")
    parser.add_argument("--f32", action="store_true", help="kiln does not quantise the input")
    parser.add_argument("--invariant", action="store_true", help="kiln adds in one order")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    folder = snapshot_download(MODEL, allow_patterns=["config.json", "model.safetensors", "tokenizer*.json"])
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    prompt = tokenizer.decode(tokenizer.encode(SENTENCE * 20).ids[:PROMPT_TOKENS])
    text = tokenizer.decode(tokenizer.encode(PROSE.read_text()).ids[:PERPLEXITY_TOKENS])
    yardsticks = ctypes.CDLL(options.build / "lib/libkiln_yardsticks.so")
    speeds, costs, limits = [], [], []
    for name in options.format or FORMATS:
        flags = [
            *(["--invariant"] if options.invariant else []),
            *([] if options.f32 or name == "BF16" else ["--quantize-input"]),
        ]
        contest = Contest(options.build / "bin/kiln-generate", gguf_file(options.home, folder, name), flags)
        ours, theirs = contest.race(prompt, options.rounds)
        weights = sum(int(tensor.n_bytes) for tensor in GGUFReader(contest.path).tensors)
        limits.append(read_bandwidth(yardsticks))
        speeds.append(
            [
                name,
                *compared(ours["prompt_ms"], theirs["prompt_ms"]),
                *compared(ours["token_ms"], theirs["token_ms"]),
                f"{weights / ours['token_ms'] / 1e6:.0f}",
            ]
        )
        own, peer = contest.perplexities(text)
        memory = [
            f"{ours['peak'] / 1e6:.0f}",
            f"{theirs['peak'] / 1e6:.0f}",
            f"{ours['peak'] / theirs['peak']:.2f}x",
        ]
        costs.append([name, *memory, f"{own:.2f}", f"{peer:.2f}", f"{own / peer - 1:+.2%}"])
    print(f"{CORES} cores of {processor_name()}; rounds: {options.rounds}; ms and MB.")
    print(f"A loop that only reads memory reached {min(limits):.0f} to {max(limits):.0f} GB/s.\n")
    versus = ["llama.cpp", "Speed-up"]
    print(
        table(["Format", "Prompt: kiln", *versus, "Token: kiln", *versus, "Weights read, GB/s"], speeds),
        end="\n\n",
    )
    print(
        table(
            ["Format", "Peak memory: kiln", "llama.cpp", "Ratio", "Perplexity: kiln", "llama.cpp", "Change"],
            costs,
        )
    )


if __name__ == "__main__":
    main()
