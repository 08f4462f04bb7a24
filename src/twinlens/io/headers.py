"""Column names, which people spell in any case and with spaces or hyphens."""

import re
from collections.abc import Hashable, Iterable


def column_name(header: object) -> str:
    """`Source word` and `source-word` are both `source_word`."""
    return re.sub(r"[\s-]+", "_", str(header).strip().strip('"').strip()).casefold()


def find_column(headers: Iterable[Hashable], name: str) -> Hashable | None:
    """The first header that spells `name`."""
    return next((header for header in headers if column_name(header) == column_name(name)), None)
