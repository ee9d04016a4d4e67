"""Kiln's exceptions, and the line of the user's program that they point at."""

import re
import sys

NOT_THE_USERS = ("kiln", "numpy", "contextlib", "functools", "collections")


class Error(Exception):
    """Any failure in Kiln. Each kind below is also the built-in exception that fits it."""

    __module__ = "kiln"


class InvalidError(Error, ValueError):
    """A wrong argument, shape or type."""

    __module__ = "kiln"


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed, or would not fit."""

    __module__ = "kiln"


class UnsupportedError(Error, NotImplementedError):
    """Valid, but beyond what Kiln or the target can do."""

    __module__ = "kiln"


class FileError(Error, OSError):
    """A file could not be read or written."""

    __module__ = "kiln"


class FormatError(Error, ValueError):
    """A file's contents are malformed."""

    __module__ = "kiln"


class RunError(Error, RuntimeError):
    """A check failed while a program ran, such as that of an index."""

    __module__ = "kiln"


BY_STATUS = (Error, InvalidError, OutOfMemoryError, UnsupportedError, FileError, FormatError, RunError)


# The library's advice, as it is followed in Python.
IN_PYTHON = {
    "kn_set_training(graph, true) before them, or false": "kiln.jit(..., training=True), or False",
    'entry "run" has no output and no assignment; see kn_output': "the function returns no array, and assigns nothing",
    "call it within a scope of its own (kn_push_scope)": "load it with a `name=` of its own",
    "C number": "Python number",
}


def error_of(status: int, message: bytes) -> Error:
    text = message.decode(errors="replace")
    for in_c, in_python in IN_PYTHON.items():
        text = text.replace(in_c, in_python)
    text = re.sub(r"(?<= )kn_(cast|distinct|vjp|count)\b", r"kiln.\1", text)
    return (BY_STATUS[status] if status < len(BY_STATUS) else Error)(text)


def caller() -> tuple[str, int]:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in NOT_THE_USERS:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def invalid(message: str) -> InvalidError:
    file, line = caller()
    return InvalidError(f"{file}:{line}: {message}")
