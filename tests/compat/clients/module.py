"""The Python module, with no other package."""

import tempfile
from pathlib import Path

import kiln

TEXT = """program axpy {
  type F = f64
  param n: u32; param a: F = 2
  buffer x: read F[n]; buffer y: read_write F[n]
  kernel main workgroup(1) groups(n) { assert a != 0, "a is 0"; y[group_id.x] += a * x[group_id.x] }
}"""
SAME = kiln.parse("""program same {
  param n: u32; buffer a: read f32[n]; buffer b: read f32[n]
  kernel main workgroup(1) groups(n) { assert a[group_id.x] == b[group_id.x], "they differ" }
}""")


def expect(tensor, values):
    kiln.evaluate(SAME, a=tensor.to_host(), b=values)


program = kiln.parse(TEXT, file_name="axpy.kir", overrides={"F": "f32"})
assert (program.name, program.params[1].default, program.buffers[1].access) == ("axpy", 2, "read_write")
options = kiln.EvaluateOptions(threads=1, max_steps=10, trap_nan=True, keep=[])
expect(kiln.evaluate(program, options, x=[1, 2], y=[10, 20])["y"], [12, 24])
expect(kiln.evaluate("sum", input=[[1, 2], [3, 4]], axes=[0])["out"], [4, 6])
assert kiln.ops()["neg"].inputs == ("input",)

for backend in ("cpu", "vulkan"):
    device = kiln.Device(backend, threads=2)
    assert (device.name, device.description) == (backend, kiln.Device(backend, threads=2).description)
    assert kiln.Device.list(backend)
    run = device.compile(program, fixed={"n": 2}, unchecked=False)
    expect(run(x=[1, 2], y=[1, 1], a=3)["y"], [4, 7])
    y = device.zeros("f32", [2])
    launch = run.bind(x=device.upload([1, 2]), y=y)
    y.copy_from([1, 1])
    launch.start()
    launch.wait()
    assert launch.time_ms() >= 0
    assert (y.dtype, y.shape, y.device) == ("f32", (2,), backend)
    expect(launch.outputs["y"], [5, 9])
    expect(device.compile(kiln.op("neg", input="f32[n]"))(input=y)["out"], [-5, -9])
    fault = None
    try:
        run(x=[1, 2], y=[1, 1], a=0)
    except kiln.Error as error:
        fault = (error.code, error.file, error.line)
    assert fault == ("assertion", "axpy.kir", 5)

assert ".target sm_90" in program.dump("ptx", arch="sm_90")
with tempfile.TemporaryDirectory() as folder:
    program.export("vulkan", folder, name="step")
    assert Path(folder, "step.spv").read_bytes()[:4] == program.dump("spirv")[:4]
    Path(folder, "axpy.kir").write_text(program.dump())
    assert kiln.read_kir(Path(folder, "axpy.kir")).buffers == program.buffers
