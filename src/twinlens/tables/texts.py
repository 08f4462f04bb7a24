"""Text files, read whole as UTF-8."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from twinlens import limits
from twinlens.errors import TwinlensError, warn

# What editors and web pages slip into a text unseen, and a tokenizer tells apart.
UNSEEN = {
    "a no-break or zero-width space": re.compile("[\\u00a0\\u200b\\ufeff]"),
    "a space at its end": re.compile(r" \Z"),
}


def read_text(path: str | Path, *, keep_returns: bool = False) -> str:
    """A user's file, with `\\n` at the end of each line unless `keep_returns` is set."""
    text = read_exactly(path)
    if "\0" in text:  # UTF-16 with no mark decodes without an error
        line = text.count("\n", 0, text.index("\0")) + 1
        raise TwinlensError(f"{path}, line {line}, is not UTF-8 text, or holds a NUL character.")
    return text if keep_returns else re.sub(r"\r\n?", "\n", text)


def read_exactly(path: str | Path) -> str:
    """Every character of a file."""
    try:
        with Path(path).open("rb") as file:
            check_size(path, Path(path).stat().st_size)
            content = _read_to_limit(file, path)
        return content.decode("utf-8-sig")
    except OSError as error:
        raise TwinlensError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TwinlensError(f"{path}, line {line}, is not UTF-8 text. Save it as UTF-8.") from error


def numbered_lines(path: str | Path) -> dict[int, str]:
    """The lines that are not blank, as written, by their numbers."""
    text = read_text(path)
    check_rows(path, text.count("\n"))
    return {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}


def warn_of_unseen(path: str | Path, cells: Iterable[tuple[int, Any]]) -> None:
    """Texts stay as they are, so say where they differ from how they look. Cells come by row."""
    texts = [(number, cell) for number, cell in cells if isinstance(cell, str)]
    for what, pattern in UNSEEN.items():
        if found := sorted({number for number, text in texts if pattern.search(text)}):
            warn(
                f"{len(found)} row(s) of {path}, first row {found[0]}, have a text with {what}. "
                "It is kept, and gives other tokens than the text without it."
            )


def check_size(path: str | Path, size: int) -> None:
    """Refuse a file that holds, or unpacks to, more than the limit."""
    if size > limits.FILE_BYTES:
        limit = limits.FILE_BYTES / 10**9
        raise TwinlensError(f"{path} holds more than the limit of {limit:g} GB. Split it.")


def check_rows(path: str | Path, rows: int) -> None:
    """Refuse a file with more rows than the limit."""
    if rows > limits.INPUTS + 1:  # one may be the header
        raise TwinlensError(f"{path} has more than the limit of {limits.INPUTS:,} rows. Split it.")


def check_cells(path: str | Path, cells: int) -> None:
    """Refuse a table that is small on disk, but large once its gaps are filled."""
    if cells > limits.CELLS:
        raise TwinlensError(f"{path} has more than the limit of {limits.CELLS:,} cells. Split it.")


def _read_to_limit(file: BinaryIO, path: str | Path) -> bytearray:
    """A pipe has no size to check beforehand."""
    content = bytearray()
    while piece := file.read(2**24):
        content += piece
        check_size(path, len(content))
    return content
