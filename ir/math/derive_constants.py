"""Derives the numbers that the math functions need, and prints constants.cpp.

    python ir/math/derive_constants.py | clang-format-22 > ir/math/constants.cpp

Each polynomial is the weighted minimax fit that Remez's exchange finds on a fine grid, in 80-digit
arithmetic, with its coefficients then rounded to the type. The weight turns the fit's error into the
relative error of the function that uses it.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

from mpmath import mp, mpf

mp.dps = 80
GRID_POINTS = 1000
EXCHANGES = 12


@dataclass(frozen=True)
class Fit:
    """A polynomial to find: it approximates `target` on [lo, hi]."""

    name: str
    target: Callable[[mpf], mpf]
    weight: Callable[[mpf], mpf]
    lo: float
    hi: float
    terms: int


def alternating_peaks(errors: list[mpf], count: int) -> list[int]:
    """The positions of `count` large errors of alternating sign."""
    runs = groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(fit: Fit) -> tuple[list[mpf], mpf]:
    """The coefficients, constant term first, and the largest weighted error."""
    angles = [mp.pi * (i + 0.5) / GRID_POINTS for i in range(GRID_POINTS)]
    grid = [fit.lo + (fit.hi - fit.lo) * (1 - mp.cos(angle)) / 2 for angle in angles]
    targets = [fit.target(x) for x in grid]
    weights = [abs(fit.weight(x)) for x in grid]
    nodes = [(3 * i + 1) * GRID_POINTS // (3 * fit.terms + 3) for i in range(fit.terms + 1)]
    for _ in range(EXCHANGES):
        rows = [
            [grid[node] ** power for power in range(fit.terms)] + [(-1) ** i / weights[node]]
            for i, node in enumerate(nodes)
        ]
        solution = list(mp.lu_solve(rows, [targets[node] for node in nodes]))[:-1]
        errors = [
            (mp.polyval(solution[::-1], x) - target) * weight
            for x, target, weight in zip(grid, targets, weights, strict=True)
        ]
        nodes = alternating_peaks(errors, fit.terms + 1)
    return solution, max(abs(error) for error in errors)


def fits(single: bool, erf_limit: int) -> list[Fit]:
    """The polynomials of constants.h, in its order, for f32 or for f64."""
    return [
        Fit(
            "exp",
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: r**2 / mp.expm1(r),
            -0.3467,
            0.3467,
            5 if single else 11,
        ),
        Fit(
            "exp2",
            lambda r: (2**r - 1) / r,
            lambda r: r / 2**r,
            -0.5,
            0.5,
            6 if single else 11,
        ),
        Fit(
            "log",
            lambda f: (mp.log1p(f) - f) / f**2,
            lambda f: f**2 / mp.log1p(f),
            -0.2929,
            0.4143,
            8 if single else 20,
        ),
        Fit(
            "atanh",
            lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2 - 2 * z / 3) / z**2,
            lambda z: z**2 / 2,
            0,
            0.02944,
            3 if single else 7,
        ),
        Fit(
            "sin",
            lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z,
            lambda z: z / mp.sinc(mp.sqrt(z)),
            0,
            0.625,
            3 if single else 6,
        ),
        Fit(
            "cos",
            lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
            lambda z: z / mp.cos(mp.sqrt(z)),
            0,
            0.625,
            4 if single else 7,
        ),
        Fit(
            "erf",
            lambda x: -mp.log(mp.erfc(x)) / x - 1,
            lambda x: x * mp.erfc(x) / mp.erf(x),
            0,
            erf_limit,
            9 if single else 24,
        ),
    ]


def split(value: mpf, *widths: int) -> list[mpf]:
    """Numbers of so many significant bits each, whose sum approaches `value`."""
    parts = []
    for width in widths:
        with mp.workprec(width):
            parts.append(+value)
        value -= parts[-1]
    return parts


def braces(values: list[mpf]) -> str:
    """A C++ list of exact literals."""
    literals = [float(value).hex().split("p") for value in values]
    return "{" + ", ".join(f"{digits.rstrip('0')}p{power}" for digits, power in literals) + "}"


def two_over_pi(width: int, count: int) -> str:
    """The first `count` words of 2/pi, of which the first is its integer part."""
    with mp.workprec(width * count + 64):
        bits = int(mp.ldexp(2 / mp.pi, width * (count - 1)))
    words = [(bits >> (width * i)) % 2**width for i in reversed(range(count))]
    return "{" + ", ".join(hex(word) for word in words) + "}"


def definition(width: int) -> str:
    """The initialiser of one type's constants."""
    single = width == 32
    precision, exponent_bits = (24, 8) if single else (53, 11)
    turn_bits, erf_limit = (16, 4) if single else (26, 6)
    short = precision - turn_bits
    lines = [
        f".ln2 = {braces(split(mp.ln2, precision - exponent_bits, precision))},",
        f".two_thirds = {braces(split(mpf(2) / 3, precision, precision))},",
        f".half_pi = {braces(split(mp.pi / 2, precision, precision))},",
        f".half_pi_steps = {braces(split(mp.pi / 2, short, short, precision, precision))},",
        f".small_angle_limit = 0x1p{turn_bits},",
        f".two_over_pi = {two_over_pi(width, 8 if single else 20)},",
        f".erf_limit = {erf_limit},",
    ]
    for fit in fits(single, erf_limit):
        coefficients, error = remez(fit)
        lines.append(f"// Relative error 2^{float(mp.log(error, 2)):.1f}, before rounding.")
        lines.append(f".{fit.name} = {braces([split(c, precision)[0] for c in coefficients])},")
    return f"static const Constants for_f{width} = {{\n" + "\n".join(lines) + "\n};"


def main() -> None:
    """Prints the whole file."""
    sys.stdout.write(f"""// Written by derive_constants.py, which says how. Do not edit.

#include "ir/math/constants.h"

namespace kiln::ir::math {{

const Constants& constants_for(DType type) {{
{definition(32)}
{definition(64)}
return type == f32 ? for_f32 : for_f64;
}}

}}  // namespace kiln::ir::math
""")


if __name__ == "__main__":
    main()
