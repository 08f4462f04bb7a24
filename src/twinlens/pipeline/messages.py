"""What a user can fix is one line of text, with no traceback."""

import sys
from collections.abc import Callable
from typing import Any

from twinlens.errors import TwinlensError, plain_warnings

_said: set[str] = set()  # Snakemake calls an input function many times


def or_exit(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The function's result. Its warnings are printed, and its error ends the process."""
    try:
        with plain_warnings(_said):
            return function(*args, **kwargs)
    except TwinlensError as error:
        sys.exit(f"twinlens: {error}")
