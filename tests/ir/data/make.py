"""Writes this folder's files with NumPy and safetensors themselves. The tests only read them."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

HERE = Path(__file__).parent


def main() -> None:
    cube = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    for major in (1, 2, 3):
        with (HERE / f"version{major}.npy").open("wb") as file:
            np.lib.format.write_array(file, cube, version=(major, 0))
    np.save(HERE / "fortran.npy", np.asfortranarray(cube))
    np.save(HERE / "big_endian.npy", cube.astype(">f4"))
    np.save(HERE / "scalar.npy", np.int64(-5))
    np.save(HERE / "empty.npy", np.zeros((0, 3), np.uint16))
    np.save(HERE / "bool.npy", np.array([True, False, True]))
    np.save(HERE / "half.npy", np.array([1.5, -2], np.float16))
    np.save(HERE / "object.npy", np.array([None], object))
    np.save(HERE / "structured.npy", np.zeros(1, [("a", "f4")]))
    np.save(HERE / "complex.npy", np.zeros(1, np.complex64))
    np.savez(HERE / "archive.npz", x=np.zeros(1))
    tensors = {
        "layer.0/weight:0": torch.from_numpy(cube),
        "brain": torch.tensor([1.5, -2], dtype=torch.bfloat16),
        "tiny": torch.zeros(3, dtype=torch.float8_e4m3fn),
        "none": torch.zeros(0, 2),
        "step": torch.tensor(7),
    }
    save_file(tensors, HERE / "model.safetensors", metadata={"format": "pt"})


if __name__ == "__main__":
    main()
