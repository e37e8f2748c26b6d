"""Changing a launch's arguments, and giving it scratch memory."""

import kiln
import numpy as np
import pytest
from programs import SAXPY, error_of

REVERSE = """program reverse {
  param n: u32; param scratch: f32 = 1
  buffer `in.x`: read f32[n]; buffer middle: scratch f32[n]; buffer out: write f32[n]
  kernel there workgroup(1) groups(n) { middle[n - 1 - group_id.x] = `in.x`[group_id.x] }
  kernel back workgroup(1) groups(n) { out[group_id.x] = scratch * middle[group_id.x] }
}"""


def result(launch, name="out"):
    launch.start()
    return np.asarray(launch.outputs[name]).tolist()


@pytest.mark.parametrize("backend", ["cpu", "vulkan", "cuda"])
def test_rebind_keeps_what_is_not_named(backend):
    device = kiln.Device(backend)
    launch = device.compile(kiln.parse(SAXPY)).bind(x=device.upload([1, 2]), y=[10, 20], a=3)
    assert result(launch, "y") == [13, 26]
    launch.rebind(a=100)
    assert result(launch, "y") == [113, 226]
    assert error_of(launch.rebind, x=[1, 2, 3], a=0).code == "shape-mismatch"
    assert error_of(launch.rebind, xx=[1, 2]).code == "unknown-name"
    assert result(launch, "y") == [213, 426]
    launch.rebind(x=[1, 2, 3], y=device.zeros("f32", [3]))
    assert result(launch, "y") == [100, 200, 300]


@pytest.mark.parametrize("backend", ["cpu", "vulkan", "cuda"])
def test_a_result_may_be_the_next_input(backend):
    rotate = kiln.parse("""program rotate {
      buffer x: read f32[3]; buffer out: write f32[3]
      kernel k workgroup(1) groups(1) { for i in 0..3 { out[(i + 1) % 3] = x[i] } }
    }""")
    launch = kiln.Device(backend).compile(rotate).bind(x=[1, 2, 3])
    for expected in ([3, 1, 2], [2, 3, 1], [1, 2, 3]):
        assert result(launch) == expected
        out = launch.outputs["out"]
        launch.rebind(x=np.asarray(out) if backend == "cpu" else out)


def test_rebind_of_an_op():
    step = kiln.Device("cpu").compile(kiln.op("sgd", weight="f32[n]", grad="f32[n]", lr=1.0))
    launch = step.bind(weight=[10, 20], grad=[1, 2], lr=1)
    assert result(launch) == [9, 18]
    assert error_of(launch.rebind, grad=[1, 2, 3]).code == "shape-mismatch"
    launch.rebind(lr=2)
    assert result(launch) == [7, 14]
    launch.rebind(weight=[5], grad=[1])
    assert result(launch) == [3]


def test_rebind_of_an_op_keeps_strides_and_packed_weights():
    x, weight = np.ones((64, 3), "f4").T, np.ones((128, 64), "f4")
    linear = kiln.Device("cpu").compile(kiln.op("linear", input=x, weight=weight), constant=["weight"])
    launch = linear.bind(input=x, weight=weight)
    assert launch.constant_bytes > 0
    weight *= 2  # It is seen only once it is named.
    launch.rebind(input=np.full((3, 128), 3, "f4")[:, ::2])
    assert result(launch) == [[3 * 64] * 128] * 3
    launch.rebind(weight=weight)
    assert result(launch) == [[6 * 64] * 128] * 3


def test_scratch_memory_of_the_callers():
    run = kiln.Device("cpu").compile(kiln.parse(REVERSE))
    x = np.arange(1000, dtype="f4")
    needed = run.scratch_bytes(n=1000)
    assert needed == run.scratch_bytes(**{"in.x": x}) >= x.nbytes > run.scratch_bytes(n=3)
    first, second = np.zeros((2, needed // 4), "f4")
    launch = run.bind(first, scratch=2, **{"in.x": x})
    assert result(launch) == (2 * x[::-1]).tolist()
    assert first[:1000].tolist() == x[::-1].tolist()
    launch.rebind(second, **{"in.x": x[:3]})
    assert result(launch) == [4, 2, 0]
    assert second[:4].tolist() == [2, 1, 0, 0]

    for block, said in [(first[:8], "needs"), (first[1:], "misaligned"), (x, "shares memory")]:
        assert said in error_of(run.bind, block, **{"in.x": x[:500]}).message
    for mistake in ({"in.x": x}, [1, 2], needed):
        assert error_of(run.bind, mistake).code == "usage"
