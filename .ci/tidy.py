"""Runs clang-tidy on C++ files, except those that have passed before with the very same inputs."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = "clang-tidy-22"
NOT_FOR_TIDY = re.compile(
    r'(-Xclang )?-include(-pch)? (-Xclang )?("[^"]*|\S*)cmake_pch\S*|-fvect-cost-model=\S+'
)


@dataclass(frozen=True)
class Unit:
    """A source file, and how the build compiles it."""

    source: Path
    directory: Path
    command: list[str]

    def inputs(self) -> list[Path]:
        """The source, and every header that it includes."""
        output = self.command.index("-o")
        command = [*self.command[:output], *self.command[output + 2 :], "-M"]
        rule = subprocess.check_output(command, cwd=self.directory, text=True).replace("\\\n", " ")
        names = re.split(r"(?<!\\)\s+", rule.strip())[1:]
        return [self.directory / name.replace("\\ ", " ") for name in names]


def own_flags(command: str) -> list[str]:
    """Without the precompiled header, which would hide a missing include, and what only GCC knows."""
    return shlex.split(NOT_FOR_TIDY.sub("", command))


def read_units(build: Path) -> dict[Path, Unit]:
    """The build's compilation database, by source file."""
    units = (
        Unit(Path(entry["file"]).resolve(), Path(entry["directory"]), own_flags(entry["command"]))
        for entry in json.loads((build / "compile_commands.json").read_text())
    )
    return {unit.source: unit for unit in units}


@cache
def digest(path: Path) -> str:
    """The hash of a file's contents."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


@cache
def tidy_setup(folder: Path) -> str:
    """The linter's version, and the checks in force in a folder."""
    return "".join(
        subprocess.check_output([TIDY, flag], cwd=folder, text=True)
        for flag in ("--version", "--dump-config")
    )


def fingerprint(unit: Unit) -> str:
    """The hash of all that the verdict depends on. Where the checkout lies is no part of it."""
    parts = [tidy_setup(unit.source.parent), *unit.command, *map(digest, unit.inputs())]
    return hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def lint(unit: Unit, passed: Path) -> bool:
    """Whether the file is clean. If not, prints why."""
    stamp = passed / fingerprint(unit)
    if stamp.exists():
        return True
    flags = unit.command[1 : unit.command.index("-o")]
    command = [TIDY, "--quiet", str(unit.source), "--", *flags]
    result = subprocess.run(command, cwd=unit.directory, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    """Returns the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="a configured build folder")
    parser.add_argument("--cache", type=Path, required=True, help="where passes are remembered")
    parser.add_argument("sources", type=Path, nargs="+")
    options = parser.parse_args()

    units = read_units(options.build)
    sources = [source.resolve() for source in options.sources]
    if unbuilt := [str(source) for source in sources if source not in units]:
        print(f"error: no target compiles {', '.join(unbuilt)}", file=sys.stderr)
        return 1
    options.cache.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = list(pool.map(lambda source: lint(units[source], options.cache), sources))
    print(f"clang-tidy: {sum(clean)} of {len(clean)} files are clean")
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
