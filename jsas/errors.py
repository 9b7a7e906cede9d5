"""The errors that a user can put right."""

from collections.abc import Iterable


class JsasError(Exception):
    """A failure whose message names the cause and the remedy. Commands print it without a traceback."""


class InputError(JsasError, ValueError):
    """A file, flag or argument that cannot be used."""


class DivergedError(JsasError, FloatingPointError):
    """A fit whose loss is no longer finite."""


class Stopped(JsasError):
    """A job that was told to stop, and has saved itself."""


class InputWarning(UserWarning):
    """A caution: something amiss in the input that could be worked around, such as a missing ping."""


class KernelWarning(UserWarning):
    """A tuned kernel cannot be used here. The result is the same, but slower."""


def listed(numbers: Iterable[int], most: int = 8) -> str:
    """Numbers for a message, shortened if there are many.

    >>> listed(range(20), most=3)
    '0, 1, 2 and 17 more'
    """
    words = [str(number) for number in numbers]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")
