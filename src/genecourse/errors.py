"""Exception and warning classes for expected failures, and validators for option values.

Any other exception that reaches the user is a bug.
"""

from collections.abc import Collection
from numbers import Integral, Real


class GenecourseError(Exception):
    """Base class of expected failures. The message gives the cause and the fix.

    Examples
    --------
    >>> import genecourse as gc
    >>> try:
    ...     gc.Design([0, 6], replicates=["a"])
    ... except gc.GenecourseError as error:
    ...     print(error)
    There are 2 times but 1 replicates; give one per sample.
    """


class InputError(GenecourseError, ValueError):
    """Raised for invalid input data. The command exits with status 1."""


class OptionError(GenecourseError, ValueError):
    """Raised for an option value that is invalid for any data. The command exits with status 2."""


class TooLargeError(GenecourseError, MemoryError):
    """Raised when a job would exceed a size or memory limit. The command exits with status 1."""


class GenecourseWarning(UserWarning):
    """Issued when the result is valid but depends on an assumption that the user should check."""


def check_choice(name: str, value: object, valid: Collection[str]) -> None:
    """Raise OptionError unless the option `name` has a `value` that is in `valid`."""
    if not isinstance(value, str) or value not in valid:
        raise OptionError(f"{name} must be one of {', '.join(valid)}; got {value!r}.")


def check_integer(name: str, value: object, minimum: int) -> None:
    """Raise OptionError unless `value` is an integer at or above the minimum, and not a bool."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise OptionError(f"{name} must be an integer >= {minimum}; got {value!r}.")


def check_fraction(name: str, value: object) -> None:
    """Raise OptionError unless `value` is a real number in [0, 1]."""
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise OptionError(f"{name} must be a number between 0 and 1; got {value!r}.")
