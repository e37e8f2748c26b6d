"""Tensors of NumPy, PyTorch and JAX, going in and coming out."""

import gc
import weakref

import jax.numpy as jnp
import kiln
import ml_dtypes
import numpy as np
import pytest
import torch
from programs import COPY, GATHER, SAXPY, error_of

CPU = kiln.Device("cpu")
TYPES = {"bool": "bool", "bf16": "bfloat16", **{f"f{n}": f"float{n}" for n in (16, 32, 64)}}
TYPES |= {
    f"{short}{n}": f"{long}{n}" for short, long in (("i", "int"), ("u", "uint")) for n in (8, 16, 32, 64)
}
GRID = np.arange(24).reshape(4, 6) % 5


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_goes_in_and_out(dtype):
    copy = kiln.parse(COPY, overrides={"F": dtype})
    expected = GRID.astype(getattr(ml_dtypes, TYPES[dtype], TYPES[dtype]))
    sources = [expected, torch.tensor(GRID).to(getattr(torch, TYPES[dtype]))]
    if not dtype.endswith("64"):
        sources.append(jnp.asarray(expected))
    for source in sources:
        out = kiln.evaluate(copy, x=source)["out"]
        assert (out.dtype, out.shape, out.device) == (dtype, (4, 6), "cpu")
        assert np.asarray(out).dtype == expected.dtype
        assert np.array_equal(np.asarray(out), expected)
        assert torch.from_dlpack(out).dtype == sources[1].dtype
        assert torch.from_dlpack(out).tolist() == sources[1].tolist()
    if not dtype.endswith("64"):
        assert np.array_equal(jnp.from_dlpack(out), expected)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[1::2, 2:5], lambda x: x[:, 3:4]])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_launch_reads_the_callers_own_memory(view, dtype):
    run = CPU.compile(kiln.parse(COPY, overrides={"F": dtype}))
    for x in (torch.zeros(4, 6, dtype=getattr(torch, TYPES[dtype])), np.zeros((4, 6), TYPES[dtype])):
        launch = run.bind(x=view(x))
        x[...] = torch.tensor(GRID) if isinstance(x, torch.Tensor) else GRID
        launch.start()
        assert np.array_equal(np.asarray(launch.outputs["out"], np.float32), view(GRID))


def test_results_are_shared_and_not_copied():
    out = CPU.zeros("f32", [100])
    address = torch.from_dlpack(out).data_ptr()
    assert np.from_dlpack(out).ctypes.data == np.asarray(out).ctypes.data == address
    assert jnp.from_dlpack(out).unsafe_buffer_pointer() == address
    assert np.from_dlpack(out, copy=True).ctypes.data != address
    assert np.array(out).ctypes.data != address
    x = jnp.arange(6.0)
    launch = CPU.compile(kiln.op("neg", input=x)).bind(input=x, **{})
    launch.start()
    assert np.asarray(launch.outputs["out"]).tolist() == [0, -1, -2, -3, -4, -5]


def test_bind_works_in_place_and_a_call_changes_nothing():
    run = CPU.compile(kiln.parse(SAXPY), fixed={"a": 3})
    x, y = torch.nn.Parameter(torch.tensor([1.0, 2.0])), torch.tensor([10.0, 20.0])
    assert torch.from_dlpack(run(x=x, y=y)["y"]).tolist() == [13, 26]
    assert y.tolist() == [10, 20]
    launch = run.bind(x=x, y=y)
    launch.start()
    assert launch.time_ms() > 0
    assert y.tolist() == [16, 32]
    launch.outputs["y"].copy_from([1, 2])
    assert y.tolist() == [1, 2]
    assert error_of(run.bind, x=y, y=y).code == "aliasing"


def test_what_must_not_change_is_not_written():
    run = CPU.compile(kiln.parse(SAXPY))
    frozen = np.ones(2, np.float32)
    frozen.flags.writeable = False
    for y in (frozen, jnp.ones(2)):
        assert np.asarray(run(x=[1, 1], y=y)["y"]).tolist() == [3, 3]
        assert "read-only" in error_of(run.bind, x=[1, 1], y=y).message
        assert y.tolist() == [1, 1]
    overlapping = torch.zeros(4).as_strided((2, 3), (1, 1))
    in_place = CPU.compile(kiln.op("neg", input=overlapping, in_place="input"))
    assert error_of(in_place.bind, input=overlapping).code == "aliasing"


def test_layouts_that_cannot_be_shared_give_the_right_values_or_are_refused():
    run = CPU.compile(kiln.parse(SAXPY))
    plain = np.array([1, 2, 3], np.float32)
    misaligned = np.frombuffer(b"\0" + plain.tobytes(), np.float32, offset=1)
    unshared = [plain[::-1].copy()[::-1], plain.astype(">f4"), misaligned]
    negated = torch.complex(torch.zeros(3), -torch.tensor(plain)).conj().imag
    for x in [*unshared, np.repeat(plain, 2)[::2], negated]:
        assert np.asarray(run(x=x, y=[0, 0, 0])["y"]).tolist() == [2, 4, 6]
        assert error_of(run.bind, x=x, y=[0, 0, 0]).code == "invalid-argument"
    assert np.asarray(run(x=torch.ones(1).expand(3), y=plain)["y"]).tolist() == [3, 4, 5]
    assert torch.from_dlpack(run(x=torch.ones(0), y=np.ones(0, np.float32))["y"]).shape == (0,)


def test_each_side_keeps_the_others_memory_alive_and_no_longer():
    x, y = np.full(1 << 20, 2, np.float32), np.ones(1 << 20, np.float32)
    x_alive, y_alive = weakref.ref(x), weakref.ref(y)
    launch = kiln.Device("cpu").compile(kiln.parse(SAXPY)).bind(x=x, y=y)
    del x, y
    gc.collect()
    launch.start()
    shared = torch.from_dlpack(launch.outputs["y"])
    own = np.from_dlpack(launch.outputs["y"].to_host())
    del launch
    gc.collect()
    assert x_alive() is None
    assert y_alive() is not None
    assert (shared == 5).all()
    assert (own == 5).all()
    del shared
    assert y_alive() is None


def test_a_launchs_fault_surfaces_when_its_result_is_read():
    launch = CPU.compile(kiln.parse(GATHER)).bind(table=[1], index=[1])
    for read in (np.asarray, torch.from_dlpack, kiln.Tensor.to_host, lambda _: launch.wait()):
        launch.start()
        assert error_of(read, launch.outputs["out"]).code == "out-of-bounds"
