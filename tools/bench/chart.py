"""The speed-ups, as a picture."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from .machine import Roofline
from .race import Result


def draw(results: Sequence[Result], roofline: Roofline, path: Path) -> None:
    """A bar for each workload. The file's suffix chooses the format."""
    speedups = [result.speedup for result in results]
    figure = Figure(figsize=(8, 1.2 + 0.3 * len(results)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([result.workload.name for result in results], speedups, 0.7, color="#c2571a")
    axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.axvline(1, color="#333333", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"geometric mean {statistics.geometric_mean(speedups):.2f}x; {roofline.machine}")
    figure.suptitle("Kiln's speed over the best of PyTorch, torch.compile and JAX")
    # Text stays text, and the same figures give the same bytes.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "kiln"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
