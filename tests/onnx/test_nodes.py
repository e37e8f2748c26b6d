"""ONNX's own single-node tests, at their own tolerances, of each operator that the library covers."""

import collections
import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import sequences  # noqa: F401
import windows  # noqa: F401
from adapter import OPERATORS
from onnx import numpy_helper
from runner import NAMES, Kiln, LeftOutError

FULL = os.environ.get("KILN_FULL_TESTS") == "1"
MANUAL = Path(__file__).parents[2] / "docs/ops.md"


class Case:
    def __init__(self, folder):
        self.folder = folder
        self.name = folder.name.removeprefix("test_")
        self.nodes = onnx.load(folder / "model.onnx").graph.node

    def tensors(self, role):
        files = (self.folder / "test_data_set_0").glob(f"{role}_*.pb")
        ordered = sorted(files, key=lambda path: int(path.stem.split("_")[1]))
        return [numpy_helper.to_array(onnx.load_tensor(path)) for path in ordered]

    def tolerance(self):
        """ONNX's runner has these defaults."""
        settings = self.folder / "data.json"
        given = json.loads(settings.read_text()) if settings.exists() else {}
        return {"rtol": given.get("rtol", 1e-3), "atol": given.get("atol", 1e-7)}

    def run(self, kiln):
        """The outputs that the node names. One that is a function is computed only if it is named."""
        (node,) = self.nodes
        if self.name == "adam_multiple":
            raise LeftOutError("expected values made with an `epsilon` that the node is not given")
        given = self.tensors("input")
        for x in [*given, *self.tensors("output")]:
            if x.dtype not in NAMES:
                raise LeftOutError(
                    "strings" if x.dtype == object else "a type of 8 bits or fewer that kiln lacks"
                )
        values = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        attributes = {name: x.decode() if isinstance(x, bytes) else x for name, x in values.items()}
        results = OPERATORS[node.op_type](
            kiln, *(given.pop(0) if name else None for name in node.input), **attributes
        )
        results = results if isinstance(results, tuple) else (results,)
        named = [results[number] for number, name in enumerate(node.output) if name]
        return [result() if callable(result) else result for result in named]


ALL = map(Case, sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir()))
CASES = [case for case in ALL if len(case.nodes) == 1 and case.nodes[0].op_type in OPERATORS]
verdicts = collections.defaultdict(dict)  # By back end and case: "passed", or why it is left out.


def runs():
    """Unless the run is a full one, Vulkan gets the first case of each operator."""
    firsts = {case.nodes[0].op_type: case for case in reversed(CASES)}.values()
    for backend in ("reference", "cpu", "vulkan"):
        for case in CASES if FULL or backend != "vulkan" else firsts:
            yield pytest.param(backend, case, id=f"{backend}-{case.name}")


@pytest.mark.parametrize(("backend", "case"), list(runs()))
def test_node(backend, case, tmp_path):
    kiln = Kiln(backend, tmp_path)
    try:
        results = case.run(kiln)
    except LeftOutError as reason:
        verdicts[backend][case.name] = str(reason)
        pytest.skip(str(reason))
    assert kiln.calls > 0
    for actual, expected in zip(results, case.tensors("output"), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected)
        else:
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), **case.tolerance())
    verdicts[backend][case.name] = "passed"


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_the_manual_counts_the_cases(backend):
    """It needs the tests above to have run."""
    assert len(verdicts[backend]) == len(CASES)
    counts = collections.Counter(verdicts[backend].values())
    rows = "".join(
        f"| {verdict} | {count} |\n" for verdict, count in sorted(counts.items(), key=lambda x: (-x[1], x[0]))
    )
    assert f"|---|---:|\n{rows}\n" in MANUAL.read_text(), f"docs/ops.md should have these rows:\n{rows}"
