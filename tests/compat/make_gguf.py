"""Writes tensors/small.gguf with the gguf package."""

from pathlib import Path

import gguf
import numpy as np

writer = gguf.GGUFWriter(Path(__file__).parent / "tensors/small.gguf", "small")
writer.add_uint32("small.layers", 3)
writer.add_float32("small.epsilon", 0.25)
writer.add_array("small.words", ["one", "", "três"])
writer.add_array("small.lists", [[1], [2, 3]])
writer.add_array("small.numbers", [4, -5])
writer.add_tensor("plain.weight", np.arange(6, dtype=np.float16).reshape(2, 3))
kind = gguf.GGMLQuantizationType.Q8_0
writer.add_tensor("packed", gguf.quantize(np.arange(96, 128, dtype=np.float32)[None], kind), raw_dtype=kind)
writer.add_tensor("other", np.zeros((1, 18), np.uint8), raw_dtype=gguf.GGMLQuantizationType.IQ4_NL)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
