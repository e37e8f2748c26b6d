"""The example programs, beside the same models in PyTorch and JAX."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import generate, train


@dataclass(frozen=True)
class Program:
    """`report` takes the folder of the built programs and the number of rounds, and gives Markdown."""

    name: str
    report: Callable[[Path, int], str]


PROGRAMS = [Program("kiln-generate", generate.report), Program("kiln-train", train.report)]
