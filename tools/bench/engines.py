"""Kiln beside ONNX Runtime and OpenVINO, on layers and whole networks with constant f32 weights."""

import argparse
import dataclasses
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kiln
import numpy as np
import onnx
import onnxruntime
import openvino
from numpy.typing import NDArray

from .contenders import KILN, TOLERANCE, BenchmarkError, Contender
from .machine import CORES, processor_name
from .networks import LAYERS, MODELS, Network, Recipe, Step
from .race import race
from .report import table
from .report import time as figure
from .timing import MIN_RUNS, run_for

ENGINES = ("ONNX Runtime", "OpenVINO")
TURN_SECONDS = 0.1  # To warm up for, at most; to time for; and for spinning threads to go to sleep.


def onnx_node(step: Step, weights: dict[str, NDArray[Any]]) -> Any:
    """In the form that the peers have their fastest kernels for. It may add to `weights`."""
    settings, inputs = step.attributes, list(step.inputs)

    def node(op: str, **attributes: object) -> Any:
        return onnx.helper.make_node(op, inputs, [step.name], **attributes)

    def operand(key: str, dtype: type) -> None:
        inputs.append(f"{step.name}_{key}")
        weights[inputs[-1]] = np.array(settings[key], dtype)

    window = {"strides": [settings.get("stride")] * 2, "pads": [settings.get("padding")] * 4}
    for key, dtype in ("shape", np.int64), ("min", np.float32), ("max", np.float32):
        if key in settings:
            operand(key, dtype)
    nodes: dict[str, Callable[[], Any]] = {
        "conv2d": lambda: node("Conv", group=settings["groups"], **window),
        "max_pool2d": lambda: node("MaxPool", kernel_shape=[settings["kernel_size"]] * 2, **window),
        "mean": lambda: node("GlobalAveragePool"),
        "batch_norm": lambda: node("BatchNormalization"),
        "layer_norm": lambda: node("LayerNormalization", epsilon=settings["eps"]),
        "linear": lambda: node("Gemm", transB=1),
        "clamp": lambda: node("Clip"),
    }
    return nodes.get(step.op, lambda: node(step.op.capitalize()))()


def onnx_model(net: Network) -> Any:
    """With fixed sizes."""
    if net.onnx_file:
        model = onnx.load(net.onnx_file)
        for each in model.graph.input:
            for dim, size in zip(each.type.tensor_type.shape.dim, net.inputs[each.name].shape, strict=True):
                dim.dim_value = size
        return model
    weights = dict(net.weights)
    nodes = [onnx_node(step, weights) for step in net.steps if step.op not in ("input", "weight")]

    def floats(name: str, shape: object) -> Any:
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    graph = onnx.helper.make_graph(
        nodes,
        "network",
        [floats(name, data.shape) for name, data in net.inputs.items()],
        [floats(net.steps[-1].name, None)],
        [onnx.numpy_helper.from_array(data, name) for name, data in weights.items()],
    )
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)], ir_version=9)


def contender(name: str, out: NDArray[Any], run: Callable[[], float | None]) -> Contender:
    """`run` fills `out`. It may return its own milliseconds, which then count in place of Python's."""

    def turn() -> float:
        own: list[float | None] = []
        run_for(TURN_SECONDS / 4, MIN_RUNS, run, lambda: None)
        times = run_for(TURN_SECONDS, 3 * MIN_RUNS, lambda: own.append(run()), lambda: None)
        time.sleep(TURN_SECONDS)
        return statistics.median(inner or outer for inner, outer in zip(own, times, strict=True))

    run()
    return Contender(name, {"out": out}, turn)


def in_kiln(net: Network, tool: Path, device: kiln.Device) -> Contender:
    steps = json.dumps([dataclasses.asdict(step) for step in net.steps])
    text = subprocess.run([tool], input=steps, stdout=subprocess.PIPE, text=True, check=True).stdout
    tensors = {name: device.upload(data) for name, data in (net.inputs | net.weights).items()}
    launch = device.compile(kiln.parse(text)).bind(**tensors)

    def run() -> None:
        launch.time_ms()

    return contender(KILN, np.asarray(launch.outputs["out"]), run)


def in_onnx_runtime(net: Network, model: Any) -> Contender:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    out = session.run(None, net.inputs)[0]
    binding = session.io_binding()
    for name, data in net.inputs.items():
        binding.bind_cpu_input(name, aligned(data))
    out = aligned(np.zeros_like(out))
    binding.bind_ortvalue_output(model.graph.output[0].name, onnxruntime.OrtValue.ortvalue_from_numpy(out))
    return contender(ENGINES[0], out, lambda: session.run_with_iobinding(binding))


def in_openvino(net: Network, model: Any) -> Contender:
    core = openvino.Core()
    # Left to itself, it computes in bf16 on a processor that has that.
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": CORES,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
    request = compiled.create_infer_request()
    request.infer(net.inputs)

    def run() -> float:
        request.infer(share_outputs=True)
        return float(request.latency)  # Its Python is slow.

    return contender(ENGINES[1], request.get_output_tensor().data, run)


def aligned(data: NDArray[Any]) -> NDArray[Any]:
    """A copy that starts on a cache line, as the others' own tensors do."""
    memory = np.empty(data.nbytes + 64, np.uint8)
    copy = memory[-memory.ctypes.data % 64 :][: data.nbytes].view(data.dtype).reshape(data.shape)
    copy[...] = data
    return copy


def peers(net: Network) -> list[Contender]:
    """ONNX Runtime also gets a published transformer as its offline optimiser leaves it."""
    model = onnx_model(net)
    found = [in_onnx_runtime(net, model), in_openvino(net, model)]
    if net.onnx_file:
        from onnxruntime.transformers.optimizer import optimize_model

        found.append(in_onnx_runtime(net, optimize_model(onnx.load(net.onnx_file), opt_level=0).model))
    return found


def measure(title: str, recipe: Recipe, tool: Path, device: kiln.Device, rounds: int) -> dict[str, float]:
    net = Network()
    recipe(net)
    contenders = [*peers(net), in_kiln(net, tool, device)]
    expected = contenders[0].outputs["out"]
    for each in contenders[1:]:
        if not np.abs(each.outputs["out"] - expected).max() <= TOLERANCE * np.abs(expected).max():
            raise BenchmarkError(f"{title}: {each.name} and {ENGINES[0]} disagree")
    time.sleep(TURN_SECONDS)
    return race(contenders, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench.sh layers", description=__doc__)
    parser.add_argument("tool", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("filters", nargs="*", help="only the rows whose names contain one of these")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    device = kiln.Device("cpu")
    versions = f"ONNX Runtime {onnxruntime.__version__}, OpenVINO {openvino.__version__.partition('-')[0]}"
    print(f"{CORES} cores of {processor_name()}; {versions}; rounds: {options.rounds}; ms.")
    for heading, recipes in ("Layer", LAYERS), ("Model", MODELS):
        rows, speedups = [], []
        for title, recipe in recipes.items():
            if any(text in title for text in options.filters or [""]):
                ms = measure(title, recipe, options.tool, device, options.rounds)
                speedups.append(min(ms[name] for name in ENGINES) / ms[KILN])
                rows.append([title, *(figure(ms[name]) for name in (KILN, *ENGINES)), f"{speedups[-1]:.2f}x"])
        if rows:
            print(f"\n{table([heading, KILN, *ENGINES, 'Speed-up'], rows)}\n")
            print(f"Geometric mean {statistics.geometric_mean(speedups):.2f}x; lowest {min(speedups):.2f}x.")


if __name__ == "__main__":
    main()
