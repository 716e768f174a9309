"""The error for a call that the library does not serve."""

import contextlib
from collections.abc import Iterator


class Unsupported(RuntimeError):
    """A bad argument, or a device that a backend lacks. `override_torch` then asks torch."""


def argument_error(op: str, cause: str) -> Unsupported:
    return Unsupported(f"fastlinalg.{op}: {cause}")


@contextlib.contextmanager
def renamed(inner: str, outer: str) -> Iterator[None]:
    """Lets the errors of an op that serves another name the one that was called."""
    try:
        yield
    except RuntimeError as error:
        error.args = (str(error).replace(f"fastlinalg.{inner}:", f"fastlinalg.{outer}:"),)
        raise
