"""Installs conda-forge's micromamba into the folder given, for a machine that has no conda client."""

import asyncio
import sys

import rattler


async def install(prefix: str) -> None:
    """Solves for this machine, and installs."""
    records = await rattler.solve(
        ["conda-forge"], ["micromamba"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1]))
