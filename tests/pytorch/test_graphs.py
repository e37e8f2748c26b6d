"""Seeded random graphs, with gradients and updates in place, against PyTorch's f64 results."""

import os

import pytest
import torch
from harness import FULL, SEED
from random_graph import RandomGraph
from support import DTYPES, run_graph

COUNT = int(os.environ.get("KILN_RANDOM_GRAPHS", "400" if FULL else "60"))
# Of the largest expected element, or of 1.
TOLERANCE = {"f32": 5e-5, "f64": 1e-12}
# (back end, target). The reference also finds races and stray accesses, and compiles nothing.
PLACES = [("reference", "cpu"), ("reference", "cuda"), ("reference", "cpu"), ("reference", "vulkan")] * 2
PLACES += [("cpu", "cpu"), ("reference", "cpu"), ("vulkan", "vulkan")]


@pytest.mark.parametrize("number", range(COUNT))
def test_random_graph(number, tmp_path):
    backend, target = PLACES[number % len(PLACES)]
    dtype = "f64" if number % 5 == 0 and backend != "vulkan" else "f32"
    graph = RandomGraph(SEED * 100_000 + number, dtype)
    graph.grow(graph.random.randint(4, 20))
    graph.finish(with_gradients=number % 3 != 0)
    tensors = {name: value.tensor for name, value in graph.inputs.items()}
    tensors = {name: x.to(DTYPES[dtype]) if x.is_floating_point() else x for name, x in tensors.items()}
    for mode in ("fused", "unfused"):
        actual = run_graph(graph.steps, tensors, tmp_path, backend, target, mode)
        assert actual.keys() == graph.expected.keys()
        for name, expected in graph.expected.items():
            atol = TOLERANCE[dtype] * max(1.0, expected.abs().max().item())
            label = f"{mode}, {name}"
            torch.testing.assert_close(
                actual[name].double(), expected.double(), rtol=0, atol=atol, msg=f"{label}: {{}}".format
            )
