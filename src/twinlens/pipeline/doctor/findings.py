"""The outcome of one check."""

from collections.abc import Callable
from typing import Any

from twinlens.errors import TwinlensError

Finding = tuple[str, bool, str]  # what was checked, whether it is fine, and what was found


def finding(subject: str, check: Callable[..., str], *arguments: Any) -> Finding:
    """A check says what it found, or raises a `TwinlensError` that says what to do."""
    try:
        return subject, True, check(*arguments)
    except TwinlensError as error:
        return subject, False, str(error)
