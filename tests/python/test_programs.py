"""Reading, evaluating, showing and exporting programs, and the library's ops."""

import ast
import json
import os
import pickle
import signal
import threading
import time
from pathlib import Path

import kiln
import numpy as np
import pytest
import torch
from programs import GATHER, SAXPY, error_of

SPIN = """program spin {
  param trips: u32
  buffer out: write u32[]
  kernel main workgroup(1) groups(1) {
    var x = 1
    for i in 0..trips { x = x * x + i }
    out[] = x
  }
}"""


def test_a_program_describes_itself_and_reads_back(tmp_path):
    path = tmp_path / "säxpy.kir"
    path.write_bytes(b"\xef\xbb\xbf" + SAXPY.replace("\n", "\r\n").encode())
    program = kiln.read_kir(path, overrides={"F": "f16"})
    assert program.name == "saxpy"
    assert program.params == (kiln.ParamInfo("n", "u32", None), kiln.ParamInfo("a", "f32", 2.0))
    assert program.buffers[1] == kiln.BufferInfo("y", "f16", "read_write", ("n",))
    assert kiln.parse(program.dump()).buffers == program.buffers
    assert error_of(kiln.read_kir, tmp_path / "absent.kir").code == "io"


def test_lists_and_numbers_take_the_declared_types():
    saxpy = kiln.parse(SAXPY)
    for a in (3, 3.0, np.float64(3), np.int8(3), torch.tensor(3.0)):
        assert np.asarray(kiln.evaluate(saxpy, x=[1, 2], y=(10, 20.5), a=a)["y"]).tolist() == [13, 26.5]
    assert error_of(kiln.evaluate, kiln.parse(GATHER), table=[1], index=[0.5]).code == "type-mismatch"
    assert error_of(kiln.evaluate, kiln.parse(GATHER), table=[1], index=[2**31]).code == "type-mismatch"


def test_a_name_may_be_that_of_any_python_parameter():
    program = kiln.parse("""program p {
      param self: u32; param options: u32; param program: u32; param lambda: u32
      buffer out: write u32[]
      kernel k workgroup(1) groups(1) { out[] = self + options + program + lambda }
    }""")
    values = {"self": 1, "options": 20, "program": 300, "lambda": 4000}
    assert np.asarray(kiln.evaluate(program, **values)["out"]) == 4321
    assert np.asarray(kiln.Device("cpu").compile(program)(**values)["out"]) == 4321


@pytest.mark.parametrize(
    ("values", "code", "mention"),
    [
        ({"x": [1]}, "missing-argument", "`y"),
        ({"x": [1], "yy": [1]}, "unknown-name", "`y`"),
        ({"x": [1], "y": [1, 2]}, "shape-mismatch", "`n`"),
        ({"x": [[1], [2, 3]], "y": [1]}, "invalid-argument", "`x`: the list is ragged"),
        ({"x": ["1"], "y": [1]}, "type-mismatch", "`x`"),
        ({"x": None, "y": [1]}, "type-mismatch", "`x`: a NoneType"),
        ({"x": np.zeros(1), "y": [1]}, "type-mismatch", "f64"),
        ({"x": np.zeros(1, np.complex64), "y": [1]}, "type-mismatch", "`x`"),
        ({"x": np.array(["a"]), "y": [1]}, "type-mismatch", "`x`"),
        ({"x": torch.ones(1).to_sparse(), "y": [1]}, "type-mismatch", "`x`"),
        ({"x": torch.ones(1, device="meta"), "y": [1]}, "device-mismatch", "`x`"),
        ({"x": [1], "y": [1], "a": np.ones(2, np.float32)}, "type-mismatch", "param `a`"),
        ({"x": [1], "y": [1], "a": "two"}, "type-mismatch", "`a`"),
        ({"x": [1], "y": [1], "n": 2**70}, "type-mismatch", "`n`"),
        ({"x": [1], "y": [1], "n": -1}, "invalid-argument", "`n`"),
    ],
)
def test_a_bad_argument_is_named(values, code, mention):
    for run in (
        lambda: kiln.evaluate(kiln.parse(SAXPY), **values),
        lambda: kiln.Device("cpu").compile(kiln.parse(SAXPY))(**values),
    ):
        error = error_of(run)
        assert error.code == code
        assert mention in str(error)


def test_a_fault_has_its_code_and_place():
    gather = kiln.parse(GATHER, file_name="gather.kir")
    for run in (kiln.Device("cpu").compile(gather), lambda **values: kiln.evaluate(gather, **values)):
        error = pickle.loads(pickle.dumps(error_of(run, table=[1, 2], index=[0, 2])))
        assert (error.code, error.file, error.line) == ("out-of-bounds", "gather.kir", 7)
        assert "table[index[group_id.x]]" in str(error)
    assert error_of(kiln.parse, "program {").code == "syntax"
    options = kiln.EvaluateOptions(max_steps=10)
    assert error_of(kiln.evaluate, kiln.parse(SPIN), options, trips=11).code == "step-limit"
    assert error_of(kiln.evaluate, gather, [1]).code == "usage"


def test_ctrl_c_stops_the_reference():
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        kiln.evaluate(kiln.parse(SPIN), kiln.EvaluateOptions(max_steps=2**40), trips=2**32 - 1)


def test_another_thread_cancels_a_launch():
    endless = """program endless {
      param goal: u32
      buffer out: write u32[]
      kernel main workgroup(1) groups(1) { var j = 0; while j != goal { j += 2 }; out[] = j }
    }"""
    launch = kiln.Device("cpu").compile(kiln.parse(endless)).bind(goal=1)
    threading.Timer(0.1, launch.cancel).start()
    launch.start()
    with pytest.raises(kiln.Error) as raised:
        launch.wait()
    assert raised.value.code == "interrupted"


def test_a_number_beside_an_f64_keeps_its_digits():
    values = {"weight": np.ones(1), "grad": np.ones(1), "lr": 0.1}
    assert np.from_dlpack(kiln.evaluate(kiln.op("sgd", **values), **values)["out"]).tolist() == [0.9]


def test_other_threads_run_while_kiln_works():
    launch = kiln.Device("cpu", threads=1).compile(kiln.parse(SPIN)).bind(trips=2**28)
    run = kiln.Device("cpu", threads=1).compile(kiln.parse(SPIN))
    for work in (
        launch.start,
        lambda: run(trips=2**28),
        lambda: kiln.evaluate(kiln.parse(SPIN), trips=5_000_000),
    ):
        thread = threading.Thread(target=work)
        thread.start()
        turns = 0
        while thread.is_alive():
            turns += 1
            time.sleep(0.001)
        assert turns > 3


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_go_on_with_a_device():
    run = kiln.Device("cpu").compile(kiln.parse(SAXPY))
    x = np.ones(1 << 21, np.float32)
    run(x=x, y=x.copy())
    if (child := os.fork()) == 0:
        is_right = (np.asarray(run(x=x, y=x.copy())["y"]) == 3).all()
        del run
        os._exit(0 if is_right else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_dumps_and_exports(tmp_path):
    saxpy = kiln.parse(SAXPY)
    assert ".target sm_90" in saxpy.dump("ptx", arch="sm_90")
    assert saxpy.dump("spirv")[:4] == (0x07230203).to_bytes(4, "little")
    assert "void main()" in saxpy.dump("glsl")
    assert "nvvm" in saxpy.dump("mlir", target="cuda")
    assert [param.name for param in kiln.parse(saxpy.dump(fixed={"n": 8})).params] == ["a"]
    assert error_of(saxpy.dump, "pxt").code == "unknown-name"
    assert error_of(saxpy.dump, fixed={"m": 1}).code == "unknown-name"
    softmax = kiln.op("softmax", input="f32[rows,1024]")
    assert softmax.dump(target="cuda") != softmax.dump(target="cpu")
    softmax.export("cuda", tmp_path / "out", name="rows", line_info=True)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["rows.h", "rows.json", "rows.ptx"]
    assert json.loads((tmp_path / "out/rows.json").read_text())["format_version"] == 1
    assert (tmp_path / "out/rows.ptx").read_text() == softmax.dump("ptx")


def test_ops_by_id():
    x = torch.randn(5, 7, generator=torch.Generator().manual_seed(0))
    assert kiln.ops()["softmax"].attributes == ("axis",)
    torch.testing.assert_close(
        torch.from_dlpack(kiln.evaluate("softmax", input=x, axis=0)["out"]), x.softmax(0)
    )
    run = kiln.Device("cpu").compile(kiln.op("sum", input="f32[rows,7]", axes=(1,)))
    for rows in (x, x[:2], x[::2]):
        torch.testing.assert_close(torch.from_dlpack(run(input=rows)["out"]), rows.sum(1))
    stepped = kiln.evaluate("sgd", weight=x, grad=x.clone(), lr=0.25)["out"]
    torch.testing.assert_close(torch.from_dlpack(stepped), 0.75 * x)
    normal = kiln.evaluate("layer_norm", input=x, weight=None, eps=1)["out"]
    torch.testing.assert_close(torch.from_dlpack(normal), torch.layer_norm(x, [7], eps=1))
    assert "softmax" in error_of(kiln.op, "sofmax").fix
    assert "axis" in error_of(kiln.op, "softmax", input=x, axes=0).fix
    assert error_of(kiln.op, "softmax", input=x, axis=[0.5]).code == "type-mismatch"
    assert error_of(run, input=x.T).code == "shape-mismatch"


def test_the_stub_lists_what_the_extension_has():
    def public(names):
        return {name for name in names if not name.startswith("_")}

    stub = ast.parse(Path(kiln.__file__).with_name("_native.pyi").read_text())
    declared = {node.name: node for node in stub.body if isinstance(node, ast.ClassDef | ast.FunctionDef)}
    assert {*declared, "version"} == public(vars(kiln._native))
    for name, node in declared.items():
        if isinstance(node, ast.ClassDef):
            assert public(method.name for method in node.body) == public(vars(getattr(kiln._native, name)))


def test_a_tuning_file_reaches_ops_kernels_and_exports(tmp_path):
    device, path = kiln.Device("cpu"), tmp_path / "tuning.json"
    entries = [
        {"target": device.target, "problem": "program p", "config": "a=5,b=7"},
        {"target": "h100", "problem": "add map f32[4096]", "config": "workgroup=512"},
    ]
    path.write_text(json.dumps({"format_version": 1, "tunings": entries}))
    text = "program p { const a = 1; const b = 1; buffer x: write u32[] = a * 10 + b }"
    for overrides, tuning, expected in [({}, None, 11), ({}, path, 57), ({"b": 2}, path, 52)]:
        program = kiln.parse(text, overrides=overrides)
        assert np.from_dlpack(device.compile(program, tuning=tuning)()["x"]) == expected

    add = kiln.op("add", lhs="f32[4096]", rhs="f32[4096]")
    assert "workgroup(512" in add.dump(target="h100", tuning=path)
    assert "workgroup(512" not in add.dump(target="h100")
    add.export("cuda", tmp_path, target="h100", tuning=path)
    assert ".target sm_90" in (tmp_path / "add.ptx").read_text()
    assert "ntid 512" in (tmp_path / "add.ptx").read_text()
    assert error_of(lambda: add.dump(tuning=tmp_path / "add.ptx")).code == "invalid-file"


def test_a_program_is_an_op_with_a_gradient():
    text = """program cube { param n: u32; param gain: f32 = 1; buffer x: read f32[n]; buffer y: write f32[n]
      kernel k workgroup(1) groups(n) { let v = x[group_id.x]; y[group_id.x] = gain * v * v * v } }"""
    program = kiln.parse(text)
    assert np.asarray(kiln.evaluate(kiln.gradient(program, wrt=["x"]), x=[2], grad_y=[1])["grad_x"]) == [12]
    assert error_of(lambda: kiln.add_op(program, [({"x": [2]}, {"y": [9]})])).code == "mismatch"
    assert "cube" not in kiln.ops()
    kiln.add_op(
        program, [({"x": [2], "gain": 2}, {"y": [16]}), ({"x": [2], "grad_y": [1]}, {"grad_x": [12]})]
    )
    assert np.asarray(kiln.evaluate("cube_backward", x=[1], grad_y=[1], gain=5)["grad_x"]) == [15]


def test_text_imports_only_with_leave(tmp_path):
    (tmp_path / "sizes.kir").write_text("const size = 3")
    text, name = 'import "sizes.kir"\nprogram p { buffer y: write u32[size] = 1 }', str(tmp_path / "p.kir")
    assert error_of(lambda: kiln.parse(text, file_name=name)).code == "invalid-program"
    assert kiln.parse(text, file_name=name, allow_imports=True).buffers[0].dims == ("3",)


def test_the_memory_report_and_the_profile():
    program = kiln.parse(SAXPY)
    x, y = np.ones(128, np.float32), np.ones(128, np.float32)
    report = kiln.memory_report(program, x=x, y=y)
    assert [each.sectors_per_request for each in report.accesses] == [4, 4, 4]
    assert (report.buffer_bytes, report.flops) == (3 * 512, 256)
    assert "4 sectors" in str(report)
    profile = kiln.Device("cpu").compile(program, line_info=True).bind(x=x, y=y).profile(3)
    assert [(step.kernel, step.count, step.bytes) for step in profile.steps] == [("main", 1, 3 * 512)]
    assert json.loads(profile.to_trace())["traceEvents"][0]["name"] == "main"


def test_compiled_code_is_kept_where_it_is_asked_to_be(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path / "usual"))
    cpu, program = kiln.Device("cpu"), kiln.parse(SAXPY)
    for exact in (False, True, False):
        cpu.compile(program, exact=exact, cache=tmp_path / "own")
    assert len(list(tmp_path.glob("own/*.kiln"))) == 2
    cpu.compile(program)
    assert not (tmp_path / "usual").exists()
    cpu.compile(program, cache=True)
    assert len(list(tmp_path.glob("usual/*.kiln"))) == 1
