"""The metrics' names, apart from their code so that checking a config does not load it."""

import re

from twinlens.errors import TwinlensError, suggest

EXACT, CONTAINS, WER, CER = "exact match", "contains", "WER", "CER"
NAMES = (EXACT, CONTAINS, "chrF", "BLEU", WER, CER)


def metric_name(spelling: object) -> str:
    """`exact match` for any of `exact`, `exact_match` and `Exact Match`."""
    known = {name.casefold(): name for name in NAMES} | {"exact": EXACT}
    plain = re.sub(r"[\s_-]+", " ", str(spelling)).strip().casefold()
    if plain not in known:
        raise TwinlensError(f"Unknown metric {spelling!r}. {suggest(plain, NAMES)}")
    return known[plain]
