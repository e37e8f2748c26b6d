"""Saves the UCI handwritten digits that scikit-learn ships, for kiln-train."""

import argparse

import numpy as np
from safetensors.numpy import save_file
from sklearn.datasets import load_digits

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", metavar="FILE.safetensors")
digits = load_digits()
images = (digits.images[:, None] / 16).astype(np.float32, order="C")
save_file({"images": images, "labels": digits.target.astype(np.int64)}, parser.parse_args().path)
