"""What a wheel's `ir-eval`, `ir-dump` and `ir-ops` commands call."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    """Becomes the tool of the command's own name."""
    tool = Path(__file__).parent / "bin" / Path(sys.argv[0]).name
    # Python ignores these, and a program inherits that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(tool, [tool.name, *sys.argv[1:]])
