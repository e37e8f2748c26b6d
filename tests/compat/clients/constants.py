"""Constant buffers, from Python."""

import tempfile
from pathlib import Path

import kiln
import numpy as np

program = kiln.read_kir(Path(__file__).parent / "../kir/constants.kir")
assert program.constants == ("w",)
assert "`square` runs once" in program.dump(constant=["offset"])
with tempfile.TemporaryDirectory() as folder:
    program.export("cpu", folder, constant=["offset"])
    assert Path(folder, "squares_once.h").exists()

x, weight = np.ones((3, 4), np.float32), np.arange(512, dtype=np.float32).reshape(128, 4)
linear = kiln.Device("cpu").compile(
    kiln.op("linear", input="f32[rows,4]", weight=weight), constant=["weight"]
)
launch = linear.bind(input=x, weight=weight)
launch.start()
launch.wait()
assert np.array_equal(np.from_dlpack(launch.outputs["out"]), x @ weight.T)
assert launch.constant_bytes >= weight.nbytes
