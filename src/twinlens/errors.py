"""The one error and the one warning that users are meant to see."""

import difflib
import warnings
from collections.abc import Iterable


class TwinlensError(Exception):
    """A fault that the user can fix. The message names the cause."""


class TwinlensWarning(UserWarning):
    """The result is right, but may not be what the user meant."""


def warn(message: str) -> None:
    warnings.warn(message, TwinlensWarning, stacklevel=2)


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid names nearest to a mistyped one."""
    spelled = {option.casefold(): option for option in valid}
    nearest = difflib.get_close_matches(name.casefold(), spelled, n=3, cutoff=0.5)
    if nearest:
        return f"Did you mean {' or '.join(repr(spelled[match]) for match in nearest)}?"
    return f"Choose from: {', '.join(sorted(spelled.values()))}."


def require_positive(**numbers: float | None) -> None:
    for name, number in numbers.items():
        if number is not None and not number > 0:
            raise TwinlensError(f"{name} must be above zero, not {number}.")
