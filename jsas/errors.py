"""The errors that a user can put right."""


class JsasError(Exception):
    """A failure whose message names the cause and the remedy. Commands print it without a traceback."""


class InputError(JsasError, ValueError):
    """A file, flag or argument that cannot be used."""


class DivergedError(JsasError, FloatingPointError):
    """A fit whose loss is no longer finite."""
