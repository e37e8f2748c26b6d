"""Kiln reads what NumPy and safetensors write, and they read what it writes."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import FLOATS, IR_EVAL, ir_eval, refusal

TYPES = {
    "bool": torch.bool,
    "i8": torch.int8,
    "u8": torch.uint8,
    "i16": torch.int16,
    "u16": torch.uint16,
    "i32": torch.int32,
    "u32": torch.uint32,
    "i64": torch.int64,
    "u64": torch.uint64,
    **FLOATS,
}

# A transpose, since a copy would hide a layout that is misread and then miswritten in the same way.
TRANSPOSE = """program transpose {
  type T = f32
  param rows: u32
  param columns: u32
  buffer x: read T[rows, columns]
  buffer y: write T[columns, rows]
  kernel main workgroup(1) groups(rows, columns) {
    y[global_id.y, global_id.x] = x[global_id.x, global_id.y]
  }
}
"""


@pytest.fixture
def transpose(tmp_path):
    path = tmp_path / "transpose.kir"
    path.write_text(TRANSPOSE)
    return path


def sample(dtype, shape=(3, 5)):
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype)
    return torch.randint(-(2**62), 2**62, shape).to(dtype) if dtype != torch.bool else torch.randn(shape) > 0


@pytest.mark.parametrize("name", TYPES)
def test_safetensors(transpose, tmp_path, name):
    x = sample(TYPES[name])
    given, results = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    save_file({"other": torch.ones(3, dtype=torch.uint8), "layer.0.x": x}, given, metadata={"format": "pt"})
    ir_eval(transpose, f"T={name}", f"x={given}:layer.0.x", "-o", results)
    y = load_file(results)["y"]
    assert (y.dtype, y.tolist()) == (x.dtype, x.T.tolist())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed], ids=["stored", "deflated"])
def test_npz(transpose, tmp_path, save):
    x = sample(torch.float32, (300, 1000)).numpy()
    save(tmp_path / "in.npz", other=np.ones(3), x=np.asfortranarray(x))
    for value in (f"x={tmp_path}/in.npz", f"x={tmp_path}/in.npz:x"):
        ir_eval(transpose, value, "--backend", "cpu", "-o", f"{tmp_path}/results/")
        np.testing.assert_array_equal(np.load(tmp_path / "results/y.npy"), x.T, strict=True)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_of_pytorch_is_named(transpose, tmp_path, zipped):
    torch.save({"x": torch.ones(2, 2)}, tmp_path / "model.pt", _use_new_zipfile_serialization=zipped)
    for key in ("", ":x"):
        assert "PyTorch checkpoint" in refusal(IR_EVAL, transpose, f"x={tmp_path}/model.pt{key}")


def check_npy(transpose, folder, name, x, version=None):
    with (folder / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, x, version)
    ir_eval(transpose, f"T={name}", f"x={folder}/x.npy", "-o", f"{folder}/results/")
    np.testing.assert_array_equal(
        np.load(folder / "results/y.npy"), x.T.astype(x.dtype.newbyteorder("<")), strict=True
    )


@pytest.mark.parametrize("name", [name for name in TYPES if name != "bf16"])
def test_npy_types(transpose, tmp_path, name):
    check_npy(transpose, tmp_path, name, sample(TYPES[name]).numpy())


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
def test_npy_versions(transpose, tmp_path, version):
    check_npy(transpose, tmp_path, "f32", sample(torch.float32).numpy(), version)


@pytest.mark.parametrize(
    "change",
    [np.asfortranarray, lambda x: x.astype(">f4"), lambda x: x[:0]],
    ids=["fortran", "big-endian", "empty"],
)
def test_npy_layouts(transpose, tmp_path, change):
    check_npy(transpose, tmp_path, "f32", change(sample(torch.float32).numpy()))


@pytest.mark.parametrize("shape", [(), (4,)], ids=str)
def test_npy_low_ranks(tmp_path, shape):
    np.save(tmp_path / "x.npy", np.full(shape, 3, np.float32))
    ir_eval("mul", f"lhs={tmp_path}/x.npy", f"rhs={tmp_path}/x.npy", "-o", f"{tmp_path}/results/")
    np.testing.assert_array_equal(
        np.load(tmp_path / "results/out.npy"), np.full(shape, 9, np.float32), strict=True
    )
