"""The errors that a user can put right. A message names an option as `name=value`, which commands show as a flag."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator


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


def caution(words: str) -> None:
    """Says that a result is in doubt. Commands print it, and record it in their output."""
    warnings.warn(words, InputWarning, stacklevel=3)


def contradiction(words: str, insist: bool | None) -> None:
    """Refuses an input that is evidently not what was meant, unless the user insists. `words` end in the remedy."""
    if not insist:
        raise InputError(f"{words}. If it is right as it is, give `insist=True`.")
    caution(f"{words}.")


@contextlib.contextmanager
def naming(source: object) -> Iterator[None]:
    """Starts the message of any `InputError` with the file that it is about."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(source)):
            raise
        raise InputError(f"{source}: {error}") from error


def listed(numbers: Iterable[int], most: int = 8) -> str:
    """Numbers for a message, shortened if there are many.

    >>> listed(range(20), most=3)
    '0, 1, 2 and 17 more'
    """
    words = [str(number) for number in numbers]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")
