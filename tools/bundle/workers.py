"""Processes that do the work, so that a crash, a hang or a lost GPU costs only one case."""

import multiprocessing
import os
import signal
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar, cast

Result = TypeVar("Result")


class WorkerError(Exception):
    """The call raised an exception, crashed or took too long."""


def serve(connection: Connection, log: str) -> None:
    """In a process group of its own, so that whatever it starts can be killed with it."""
    os.setpgrp()
    with Path(log).open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((function(*arguments), None))
        except WorkerError as error:
            connection.send((None, str(error)))
        except Exception:
            connection.send((None, traceback.format_exc()))


class Worker:
    """One process, which starts at the first call and again after each failure."""

    def __init__(self) -> None:
        self.process: multiprocessing.process.BaseProcess | None = None

    def call(self, seconds: float, function: Callable[..., Result], *arguments: Any) -> Result:
        """Calls it there."""
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, other_end = context.Pipe()
            self.log = tempfile.NamedTemporaryFile()  # noqa: SIM115
            self.process = context.Process(target=serve, args=(other_end, self.log.name))
            self.process.start()
            other_end.close()
        self.log.seek(0, os.SEEK_END)
        try:
            self.connection.send((function, arguments))
            answered = self.connection.poll(max(seconds, 0))
            result, trouble = self.connection.recv() if answered else (None, f"it took over {seconds:.0f} s")
        except (EOFError, OSError):
            self.process.join(1)
            trouble = f"its process ended with status {self.process.exitcode}"
        if trouble is None:
            return cast(Result, result)
        printed = self.log.read().decode(errors="replace")
        self.stop()
        raise WorkerError(f"{printed}{trouble}")

    def stop(self) -> None:
        """Kills the process."""
        process, self.process = self.process, None
        if process and process.pid:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join()
