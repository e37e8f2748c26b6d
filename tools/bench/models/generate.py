"""kiln-generate, beside transformers and beside the same model in plain PyTorch."""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from torch.nn import functional

from ..contenders import KILN, BenchmarkError, output_of, use_every_core
from ..machine import CORES, processor_name
from ..race import SETTLE_SECONDS
from ..report import table
from ..report import time as figure

MODEL = "distilbert/distilgpt2"
PROMPT_TOKENS = 256
NEW_TOKENS = 64
PROMPT_REPEATS = 5
SENTENCE = "The potter stacked the kiln, sealed the door with clay, and waited for the fire to do its work. "

# Takes tokens and the position of the first, and gives the logits of the next.
Reader = Callable[[list[int], int], torch.Tensor]

# A child's peak counts the memory of the process that started it, so a small one does that.
WATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE) as child:
    child.stdout.read(1)
    print(time.perf_counter() - start)
    child.stdout.read()
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
sys.exit(child.returncode)
"""


def with_transformers(model: Any) -> Reader:
    """Its own cache, and only the last position's logits, as `generate` asks for."""
    cache = None

    def read(tokens: list[int], position: int) -> Any:
        nonlocal cache
        result = model(torch.tensor([tokens]), past_key_values=cache if position else None, logits_to_keep=1)
        cache = result.past_key_values
        return result.logits[0, -1]

    return read


def with_pytorch(model: Any, transposed: bool) -> Reader:
    """No modules, and a cache that is written in place. The weights may be laid out as nn.Linear's are."""
    config = model.config
    w = {name: tensor.detach() for name, tensor in model.transformer.named_parameters()}
    if transposed:
        w |= {name: x.T.contiguous().T for name, x in w.items() if name.startswith("h.") and x.dim() == 2}
    cache = torch.zeros(
        config.n_layer, 2, 1, config.n_head, config.n_positions, config.n_embd // config.n_head
    )

    def dense(x: torch.Tensor, name: str) -> torch.Tensor:
        return torch.addmm(w[f"{name}.bias"], x, w[f"{name}.weight"])

    def norm(x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])

    def read(tokens: list[int], position: int) -> Any:
        count, end = len(tokens), position + len(tokens)
        x = w["wte.weight"][tokens] + w["wpe.weight"][position:end]
        for layer, kept in enumerate(cache):
            qkv = dense(norm(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn")
            qkv = qkv.view(1, count, 3, config.n_head, -1).permute(2, 0, 3, 1, 4)
            kept[..., position:end, :] = qkv[1:]
            keys, values = kept[..., :end, :]
            heads = functional.scaled_dot_product_attention(qkv[0], keys, values, is_causal=position == 0)
            x = x + dense(heads.transpose(1, 2).reshape(count, -1), f"h.{layer}.attn.c_proj")
            hidden = dense(norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
            x = x + dense(functional.gelu(hidden, approximate="tanh"), f"h.{layer}.mlp.c_proj")
        return w["wte.weight"] @ norm(x[-1], "ln_f")

    return read


def time_peer(name: str, read: Reader, trace: dict[str, torch.Tensor]) -> dict[str, float]:
    """As `kiln-generate --bench` does. Each step must give kiln's logits."""
    tokens = trace["tokens"].tolist()

    def timed(start: int, end: int) -> float:
        began = time.perf_counter()
        logits = read(tokens[start:end], start)
        int(logits.argmax())
        ms = 1e3 * (time.perf_counter() - began)
        if not (logits - trace["logits"][end - PROMPT_TOKENS]).abs().max() <= 1e-3:
            raise BenchmarkError(f"kiln-generate and {name} disagree after {end} tokens")
        return ms

    with torch.inference_mode():
        prompts = [timed(0, PROMPT_TOKENS) for _ in range(PROMPT_REPEATS)]
        steps = [timed(start, start + 1) for start in range(PROMPT_TOKENS, len(tokens) - 1)]
    time.sleep(SETTLE_SECONDS)
    return {"prompt_ms": statistics.median(prompts), "token_ms": statistics.median(steps)}


def report(programs: Path, rounds: int) -> str:
    """The contenders take turns."""
    import transformers  # It takes seconds, which the other suites need not wait.

    print("timing kiln-generate", file=sys.stderr)
    use_every_core()
    folder = snapshot_download(MODEL, allow_patterns=["config.json", "model.safetensors", "tokenizer*.json"])
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    prompt = tokenizer.decode(tokenizer.encode(SENTENCE * 20)[:PROMPT_TOKENS])
    command = [programs / "kiln-generate", folder, prompt, "--tokens", NEW_TOKENS, "--no-cache"]
    with tempfile.TemporaryDirectory() as scratch:
        output_of(*command, "--trace", Path(scratch) / "trace.safetensors")
        trace = load_file(Path(scratch) / "trace.safetensors")
    peers = [
        ("transformers", with_transformers(model)),
        ("plain PyTorch", with_pytorch(model, False)),
        ("plain PyTorch", with_pytorch(model, True)),
    ]

    ours, starts = [], []
    theirs: list[list[dict[str, float]]] = [[] for _ in peers]
    for _ in range(rounds):
        ours.append(json.loads(output_of(*command, "--bench")))
        starts.append(list(map(float, output_of(sys.executable, "-S", "-c", WATCH, *command).split())))
        for (name, read), own in zip(peers, theirs, strict=True):
            own.append(time_peer(name, read, trace))

    def row(title: str, key: str) -> list[str]:
        best = {KILN: statistics.median(each[key] for each in ours)}
        for (name, _), own in zip(peers, theirs, strict=True):
            ms = statistics.median(each[key] for each in own)
            best[name] = min(ms, best.get(name, ms))
        kiln, *others = best.values()
        return [title, *map(figure, best.values()), f"{min(others) / kiln:.2f}x"]

    seconds, peak = map(statistics.median, zip(*starts, strict=True))
    weights = sum(tensor.nbytes for tensor in model.parameters())
    heading = ["`kiln-generate`", "kiln, ms", "transformers, ms", "plain PyTorch, ms", "Over the best peer"]
    rows = [row(f"A prompt of {PROMPT_TOKENS} tokens", "prompt_ms"), row("Each token after it", "token_ms")]
    return (
        f"{CORES} cores of {processor_name()}. PyTorch {torch.__version__} and transformers "
        f"{transformers.__version__}; rounds: {rounds}.\n\n{table(heading, rows)}\n\n"
        f"The first token is printed {seconds:.2f} s after the program starts. Its peak memory is "
        f"{peak / 1e6:.0f} MB, {peak / weights:.2f} times the weights.\n"
    )
