"""What a user can fix is one line of text, with no traceback."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from twinlens.errors import TwinlensError, TwinlensWarning

_said: set[str] = set()


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Print twinlens's own warnings, each once. Other packages' go where they went before."""
    usual = warnings.showwarning

    def show(message: Any, category: type[Warning], *where: Any) -> None:
        if not issubclass(category, TwinlensWarning):
            usual(message, category, *where)
        elif str(message) not in _said:
            _said.add(str(message))
            print(f"twinlens: warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show  # type: ignore[assignment]
        yield


def or_exit(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The function's result. Its warnings are printed, and its error ends the process."""
    try:
        with plain_warnings():
            return function(*args, **kwargs)
    except TwinlensError as error:
        sys.exit(f"twinlens: {error}")
