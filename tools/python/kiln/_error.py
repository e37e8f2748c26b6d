"""The one exception that kiln raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Error(Exception):
    """`str()` is the whole report. Test `code`, such as "data-race": the words may change."""

    __module__ = "kiln"

    def __init__(
        self,
        code: str,
        message: str,
        fix: str,
        file: str = "",
        line: int = 0,
        column: int = 0,
        report: str = "",
    ) -> None:
        super().__init__(report or f"error[{code}]: {message}\nFix: {fix}")
        self.code = code
        self.message = message
        self.fix = fix
        self.file = file
        self.line = line  # From 1; 0 is unknown.
        self.column = column

    def __reduce__(self) -> tuple[Any, ...]:
        return Error, (self.code, self.message, self.fix, self.file, self.line, self.column, str(self))


@contextmanager
def naming(argument: str) -> Iterator[None]:
    """Says which argument an error is about."""
    try:
        yield
    except Error as error:
        raise Error(error.code, f"`{argument}`: {error.message}", error.fix) from error.__cause__
