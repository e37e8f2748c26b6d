"""llama.cpp, in a process of its own, which loads no other library's threads.

usage: llama_cpp_peer.py quantize SOURCE TARGET FORMAT
       llama_cpp_peer.py time MODEL TRACE PROMPT_TOKENS THREADS plain|flash
       llama_cpp_peer.py perplexity MODEL THREADS TOKEN...
"""

import ctypes
import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

llama_cpp = importlib.import_module("llama_cpp")
PROMPT_REPEATS = 5


def quantize(source: str, target: str, name: str) -> None:
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{name}")
    if llama_cpp.llama_model_quantize(source.encode(), f"{target}.part".encode(), ctypes.byref(options)) != 0:
        sys.exit(f"llama.cpp could not make {target}")
    Path(f"{target}.part").rename(target)


def load(path: str, length: int, threads: str, flash: bool) -> Any:
    count = int(threads)
    return llama_cpp.Llama(
        path, n_ctx=length, n_threads=count, n_threads_batch=count, flash_attn=flash, verbose=False
    )


def read(model: Any, tokens: list[int], start: int) -> NDArray[np.float32]:
    """The scores of the token after these."""
    model.n_tokens = start
    model.eval(tokens)
    return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (model.n_vocab(),))


def log_softmax(scores: NDArray[np.float32]) -> NDArray[np.float64]:
    return np.asarray(scores - np.logaddexp.reduce(scores.astype(float)))


def memory(field: str) -> int:
    """In bytes."""
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def measure(path: str, trace_path: str, prompt_tokens: str, threads: str, attention: str) -> None:
    """Reads the tokens that kiln read. `divergence` is the mean KL divergence from kiln's distributions.

    `peak` leaves out Python, its modules and the trace.
    """
    trace = load_file(trace_path)
    tokens, prompt = trace["tokens"].tolist(), int(prompt_tokens)
    before = memory("VmRSS")
    model = load(path, len(tokens), threads, attention == "flash")
    divergences = []

    def timed(start: int, end: int) -> float:
        began = time.perf_counter()
        theirs = read(model, tokens[start:end], start)
        theirs.argmax()
        ms = 1e3 * (time.perf_counter() - began)
        p, q = log_softmax(trace["logits"][end - prompt]), log_softmax(theirs)
        divergences.append(float((np.exp(p) * (p - q)).sum()))
        return ms

    prompts = [timed(0, prompt) for _ in range(PROMPT_REPEATS)]
    steps = [timed(start, start + 1) for start in range(prompt, len(tokens) - 1)]
    figures = {
        "prompt_ms": statistics.median(prompts),
        "token_ms": statistics.median(steps),
        "divergence": statistics.mean(divergences),
        "peak": memory("VmHWM") - before,
    }
    print(json.dumps(figures))


def perplexity(path: str, threads: str, *words: str) -> None:
    tokens = list(map(int, words))
    model = load(path, len(tokens), threads, flash=False)
    chances = [
        log_softmax(read(model, [token], at))[after] for at, (token, after) in enumerate(pairwise(tokens))
    ]
    print(np.exp(-np.mean(chances)))


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {
        "quantize": quantize,
        "time": measure,
        "perplexity": perplexity,
    }
    commands[sys.argv[1]](*sys.argv[2:])
