"""The Python module's gradients, reports, options, rebinding and PyTorch ops."""

import json
import tempfile
from pathlib import Path

import kiln
import torch
from kiln.torch import custom_op

HERE = Path(__file__).parents[1]
FUNCTIONS = HERE / "kir/functions.kir"


def values(tensor):
    return torch.from_dlpack(tensor).tolist()


program = kiln.parse(FUNCTIONS.read_text(), file_name=str(FUNCTIONS), allow_imports=True)
backward = kiln.gradient(program, wrt=["x"])
assert values(kiln.evaluate(backward, x=[1.5, 4], grad_y=[1, 1], grad_total=10)["grad_x"]) == [17, 26]
kiln.add_op(program, fixtures=[({"x": [1.5, 4]}, {"y": [4.25, 29]})])
info = kiln.ops()["functions_backward"]
assert (isinstance(info, kiln.OpInfo), info.outputs) == (True, ("grad_x",))
x = torch.tensor([1.5, 4], requires_grad=True)
custom_op(program)(x)[0].sum().backward()
assert x.grad.tolist() == [7, 16]

report = kiln.memory_report(
    program, kiln.MemoryReportOptions(target="h100", joined=False, sample=0), x=[1, 2]
)
assert (isinstance(report, kiln.MemoryReport), report.shared_bytes) == (True, 0)
assert report.sector_bytes >= report.buffer_bytes > 0 < report.flops
(load,) = (each for each in report.accesses if each.kind == "load")
assert isinstance(load, kiln.MemoryAccess)
assert (load.kernel, load.file, load.line, load.array) == ("main", str(FUNCTIONS), 14, "x")
assert (load.requests, load.bytes, load.sectors_per_request, load.bank_conflict_ways) == (1, 8, 1, None)
assert (load.active_lanes, load.wasted, load.fix) == (2 / 32, 0, "")

cpu = kiln.Device("cpu", device="", cpu="", stream=None)
assert (cpu.target.split(",")[0], cpu.max_buffer_bytes > 2**32) == ("cpu", True)
names = kiln.read_kir(HERE / "kir/names.kir")
options = {"tuning": HERE / "tuning.json", "line_info": True, "exact": True}
assert ".entry" in names.dump("ptx", target="h100", **options)
with tempfile.TemporaryDirectory() as folder:
    cpu.compile(names, cache=folder)
    assert any(Path(folder).iterdir())
    names.export("cuda", folder, target="h100", **options)
    assert json.loads(Path(folder, "names.json").read_text())["buffers"][0]["name"] == "0.weight"

run = cpu.compile(names, **options)
weights = {"0.weight": [1, 2], "/head/bias:0": 10}
scratch = cpu.zeros("u8", [run.scratch_bytes(**weights)])
launch = run.bind(scratch, **weights)
launch.rebind(**{"0.weight": [3, 4]})
launch.rebind(scratch)
profile = launch.profile(runs=2)
assert values(launch.outputs["out.y"]) == [14, 13]
step = profile.steps[-1]
assert (isinstance(profile, kiln.Profile), isinstance(step, kiln.ProfileStep)) == (True, True)
assert (step.kernel, step.ops, Path(step.file).name, step.line, step.count) == (
    "reverse",
    (),
    "names.kir",
    11,
    1,
)
assert (step.ms >= 0, step.bytes, step.flops) == (True, 16, 0)
assert json.loads(profile.to_trace())

launch.cancel()
launch.start()
code = None
try:
    launch.wait()
except kiln.Error as error:
    code = error.code
assert code == "interrupted"
