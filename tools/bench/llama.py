"""kiln-generate beside llama.cpp, on the GGUF files that llama.cpp's own converter and quantiser make."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from .contenders import BenchmarkError, output_of
from .machine import CORES, processor_name
from .models.generate import NEW_TOKENS, PROMPT_TOKENS, SENTENCE
from .report import table
from .report import time as figure

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FORMATS = ["BF16", "Q8_0", "Q4_0", "Q4_K_M"]
PEER = [sys.executable, "-P", Path(__file__).with_name("llama_cpp_peer.py")]
MAX_DIVERGENCE = 0.02  # llama.cpp rounds its activations to 8 bits, and its cache to 16.


def gguf_file(home: Path, folder: str, name: str) -> Path:
    path = home / f"smollm2-{name}.gguf"
    if not path.exists() and name == "BF16":
        converter = home / "vendor/llama.cpp/convert_hf_to_gguf.py"
        output_of(sys.executable, converter, folder, "--outtype", "bf16", "--outfile", path)
    elif not path.exists():
        output_of(*PEER, "quantize", gguf_file(home, folder, "BF16"), path, name)
    return path


def row(name: str, command: list[object], rounds: int) -> list[str]:
    """The two take turns. llama.cpp gets the faster of its two kinds of attention."""
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as scratch:
        trace = Path(scratch) / "trace.safetensors"
        output_of(*command, "--trace", trace)
        for _ in range(rounds):
            ours.append(json.loads(output_of(*command, "--bench")))
            theirs.append(json.loads(output_of(*PEER, "time", command[1], trace, PROMPT_TOKENS, CORES)))
    if not all(each["divergence"] <= MAX_DIVERGENCE for each in theirs[0]):
        raise BenchmarkError(f"kiln-generate and llama.cpp disagree in {name}: {theirs[0]}")
    cells = [name]
    for key in ("prompt_ms", "token_ms"):
        kiln = statistics.median(each[key] for each in ours)
        peer = min(statistics.median(each[key] for each in kind) for kind in zip(*theirs, strict=True))
        cells += [figure(kiln), figure(peer), f"{peer / kiln:.2f}x"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench.sh llama", description=__doc__)
    parser.add_argument("program", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("home", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--format", action="append", choices=FORMATS, help="only this one")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    folder = snapshot_download(MODEL, allow_patterns=["config.json", "model.safetensors", "tokenizer*.json"])
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    prompt = tokenizer.decode(tokenizer.encode(SENTENCE * 20).ids[:PROMPT_TOKENS])
    rows = [
        row(
            name,
            [options.program, gguf_file(options.home, folder, name), prompt, "--tokens", NEW_TOKENS],
            options.rounds,
        )
        for name in options.format or FORMATS
    ]
    heading = ["Format", "Prompt: kiln", "llama.cpp", "Speed-up", "Token: kiln", "llama.cpp", "Speed-up"]
    print(f"{CORES} cores of {processor_name()}; rounds: {options.rounds}; ms.\n\n{table(heading, rows)}")


if __name__ == "__main__":
    main()
