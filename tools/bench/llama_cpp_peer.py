"""llama.cpp, in a process of its own, which loads no other library's threads.

usage: llama_cpp_peer.py quantize SOURCE TARGET FORMAT
       llama_cpp_peer.py time MODEL TRACE PROMPT_TOKENS THREADS
"""

import ctypes
import importlib
import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

llama_cpp = importlib.import_module("llama_cpp")
PROMPT_REPEATS = 5


def quantize(source: str, target: str, name: str) -> None:
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{name}")
    if llama_cpp.llama_model_quantize(source.encode(), f"{target}.part".encode(), ctypes.byref(options)) != 0:
        sys.exit(f"llama.cpp could not make {target}")
    Path(f"{target}.part").rename(target)


def measure(path: str, trace_path: str, prompt: int, threads: int, flash: bool) -> dict[str, float]:
    """Reads the tokens that kiln read. `divergence` is the mean KL divergence from kiln's distributions."""
    trace = load_file(trace_path)
    tokens = trace["tokens"].tolist()
    model = llama_cpp.Llama(
        path, n_ctx=len(tokens), n_threads=threads, n_threads_batch=threads, flash_attn=flash, verbose=False
    )
    divergences = []

    def timed(start: int, end: int) -> float:
        model.n_tokens = start
        began = time.perf_counter()
        model.eval(tokens[start:end])
        theirs = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (model.n_vocab(),))
        theirs.argmax()
        ms = 1e3 * (time.perf_counter() - began)
        p, q = (x - np.logaddexp.reduce(x.astype(float)) for x in (trace["logits"][end - prompt], theirs))
        divergences.append(float((np.exp(p) * (p - q)).sum()))
        return ms

    prompts = [timed(0, prompt) for _ in range(PROMPT_REPEATS)]
    steps = [timed(start, start + 1) for start in range(prompt, len(tokens) - 1)]
    return {
        "prompt_ms": statistics.median(prompts),
        "token_ms": statistics.median(steps),
        "divergence": statistics.mean(divergences),
    }


if __name__ == "__main__":
    if sys.argv[1] == "quantize":
        quantize(*sys.argv[2:])
    else:
        print(
            json.dumps(
                [
                    measure(sys.argv[2], sys.argv[3], int(sys.argv[4]), int(sys.argv[5]), flash)
                    for flash in (False, True)
                ]
            )
        )
