"""Checks that kiln, PyTorch and JAX agree, then times them in turn on the same cores."""

import argparse
import ctypes
import sys
from pathlib import Path

from .chart import draw
from .contenders import BenchmarkError, Kiln
from .machine import measure_roofline
from .models import PROGRAMS
from .race import measure
from .report import report
from .suites import SUITES

MODELS = "models"  # The suite of whole programs.


def parse() -> argparse.Namespace:
    """The options, with the workloads that they choose."""
    parser = argparse.ArgumentParser(prog="tools/bench.sh", description=__doc__, allow_abbrev=False)
    parser.add_argument("filters", nargs="*", metavar="FILTER", help="only workloads whose names contain one")
    parser.add_argument("--suite", choices=[*SUITES, MODELS], default="headline", help="default: headline")
    parser.add_argument(
        "--backend", choices=["cpu"], help="or cuda or vulkan, which have options of their own"
    )
    parser.add_argument("--avx2", action="store_true", help="hold kiln and the peers to AVX2")
    parser.add_argument(
        "--costs", action="store_true", help="also time kiln unchecked, users' own kernels and plain loops"
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender gets (default: 5)")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.md", help="also write the report there")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the speed-ups there")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    suite = PROGRAMS if options.suite == MODELS else SUITES[options.suite]
    options.workloads = [each for each in suite if any(text in each.name for text in options.filters or [""])]
    if not options.workloads:
        parser.error("no workload matches. There are:\n  " + "\n  ".join(each.name for each in suite))
    if options.suite == MODELS and (options.avx2 or options.costs or options.chart):
        parser.error("--suite models takes only filters, --rounds and --output")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    for path in (options.output, options.chart):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    return options


def report_on_cpu(options: argparse.Namespace) -> str:
    """The whole page. It draws the chart too."""
    yardsticks = ctypes.CDLL(options.build / "lib/libkiln_yardsticks.so")
    kiln = Kiln(options.build / "bin/ir-eval", ["--cpu", "x86-64-v3"] * options.avx2)
    roofline = measure_roofline(yardsticks, options.avx2)
    results = [measure(each, kiln, yardsticks, options.rounds, options.costs) for each in options.workloads]
    launch_us = kiln.tiny_launch_us() if options.costs else None
    # Other work on the host can only have lowered either measurement.
    roofline = roofline.best_of(measure_roofline(yardsticks, options.avx2))
    if options.chart:
        draw(results, roofline, options.chart)
    return report(results, roofline, options.rounds, launch_us)


def main() -> None:
    """Prints the report."""
    options = parse()
    try:
        if options.suite == MODELS:
            text = "\n".join(each.report(options.build / "bin", options.rounds) for each in options.workloads)
        else:
            text = report_on_cpu(options)
    except BenchmarkError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
    print(text, end="")
    if options.output:
        options.output.write_text(text)


if __name__ == "__main__":
    main()
