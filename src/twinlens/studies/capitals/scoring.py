"""What kind of response each layer gave."""

from collections.abc import Iterable

import pandas as pd

from twinlens.studies.capitals import types
from twinlens.text.folding import fold, is_empty, strip_latin_accents, words


def score(rows: pd.DataFrame, cities: Iterable[str]) -> pd.DataFrame:
    known = {_answer(city) for city in (*cities, *rows["capitals"].explode().dropna().unique())}
    kinds = [
        response_type(row.output, row.prompt, row.country, row.capitals, known)
        for row in rows.itertuples()
    ]
    return rows.assign(response=kinds, correct=[kind == types.CORRECT for kind in kinds])


def response_type(
    output: str, question: str, country: str, capitals: Iterable[str], cities: set[str]
) -> str:
    answer = _answer(output)
    if is_empty(output):
        return types.EMPTY
    if answer in map(_answer, capitals):
        return types.CORRECT
    if answer.removeprefix("the ") == _answer(country):
        return types.COUNTRY_NAME
    if answer in cities:
        return types.OTHER_CITY
    said, asked, name = (_phrase(text) for text in (output, question, country))
    if said.startswith(asked):
        return types.REPETITION
    subject, _, predicate = said.partition(" is ")
    topic = f"capital of {name}"
    if {subject, predicate} <= {topic, name, "capital"} and topic in (subject, predicate):
        return types.TAUTOLOGY
    return types.MISCELLANEOUS


def _answer(text: str) -> str:
    """Ignoring case, accents and a final stop."""
    return strip_latin_accents(fold(text)).replace("’", "'").removesuffix(".").strip()


def _phrase(text: str) -> str:
    return " ".join(word for word in words(strip_latin_accents(text)) if word != "the")
