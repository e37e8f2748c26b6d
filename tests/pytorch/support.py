"""Running the tools on tensors."""

import itertools
import json
import os
import re
import subprocess
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).parents[2]
IR_EVAL = Path(os.environ.get("KILN_IR_EVAL", ROOT / "build/bin/ir-eval"))
RUN_GRAPH = IR_EVAL.parents[1] / "tests/kiln_run_graph"
FLOATS = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
# Those that PyTorch can compute with.
INTEGERS = {"i8": torch.int8, "u8": torch.uint8, "i16": torch.int16, "i32": torch.int32, "i64": torch.int64}
DTYPES = FLOATS | INTEGERS | {"bool": torch.bool}


def run(*arguments, status=0):
    """An absent back end is a failure, and CUDA is simulated. A `status` of None allows any."""
    command = list(map(str, arguments))
    if ("--backend", "cuda") in itertools.pairwise(command):
        command = ["env", f"LD_LIBRARY_PATH={IR_EVAL.parents[1] / 'tests/simulator'}", *command]
    process = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, check=False)
    assert status in (None, process.returncode), f"{' '.join(command)}\n{process.stdout}{process.stderr}"
    return process


def ir_eval(*arguments, status=0):
    run(IR_EVAL, *arguments, status=status)


def save(tensors, path):
    save_file({name: tensor.detach().clone().contiguous() for name, tensor in tensors.items()}, path)
    return path


def as_flags(attributes):
    """An attribute that is None is left to its default."""
    values = {name: list(value) if isinstance(value, tuple) else value for name, value in attributes.items()}
    return [f"{name}={value}".replace(" ", "").lower() for name, value in values.items() if value is not None]


def call_step(op, inputs, attributes, outputs):
    """A step of a graph for `run_graph`. `inputs` holds the numbers of earlier values."""
    texts = dict(flag.split("=") for flag in as_flags(attributes))
    return {"kind": "call", "op": op, "inputs": inputs, "attributes": texts, "outputs": list(outputs)}


def run_graph(steps, inputs, folder, backend, target, mode="fused"):
    """The results of a graph, whose steps run_graph.cpp reads. Its program is left in `folder`."""
    description, results = folder / "graph.json", folder / "out.safetensors"
    description.write_text(json.dumps(steps))
    given = save(inputs, folder / "in.safetensors")
    process = run(RUN_GRAPH, description, given, results, backend, target, mode, status=None)
    (folder / f"{mode}.kir").write_text(process.stdout)
    assert process.returncode == 0, f"{mode}: {process.stderr}"
    return load_file(results)


def refusal(*arguments, status=2):
    """The report of a program that must refuse these arguments, and say what to do."""
    report = run(*arguments, status=status).stderr
    assert "error[" in report
    assert "\nFix: " in report
    return report


def code_blocks(page, language):
    """Those of a page of the manual."""
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / "docs" / page).read_text(), re.M | re.S)


def run_console(block, folder):
    """Runs each `$ ` line in `folder`, as if in the root. Gives what it prints, and what is shown."""
    for name, target in {"build": IR_EVAL.parents[1], "docs": ROOT / "docs"}.items():
        if not (folder / name).exists():
            (folder / name).symlink_to(target)
    for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
        command, _, shown = step.partition("\n")
        yield run("env", "-C", folder, "bash", "-c", command).stdout, shown
