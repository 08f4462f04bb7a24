"""A question for each country, in two casings, and the types of response to it."""

from collections.abc import Iterable

import pandas as pd

from twinlens.text.folding import fold, is_empty, strip_latin_accents, words

CAPITALISED, LOWER_CASE = "capitalised", "lower case"
CORRECT = "correct"
OTHER_CITY = "other city"
COUNTRY_NAME = "country name"
REPETITION = "repetition"
TAUTOLOGY = "tautology"
EMPTY = "empty"
MISCELLANEOUS = "miscellaneous"

TYPES = (CORRECT, OTHER_CITY, COUNTRY_NAME, REPETITION, TAUTOLOGY, EMPTY, MISCELLANEOUS)


def questions(countries: pd.DataFrame, prompt: str) -> pd.DataFrame:
    rows = countries.merge(pd.DataFrame({"casing": [CAPITALISED, LOWER_CASE]}), how="cross")
    asked = pd.Series([prompt.replace("{country}", country) for country in rows["country"]])
    lower = rows["casing"] == LOWER_CASE
    rows["name"] = rows["country"].mask(lower, rows["country"].str.lower())
    return rows.assign(prompt=asked.mask(lower, asked.str.lower())).reset_index(names="item")


def score(rows: pd.DataFrame, cities: Iterable[str]) -> pd.DataFrame:
    known = {_answer(city) for city in (*cities, *rows["capitals"].explode().dropna().unique())}
    kinds = [
        response_type(row.output, row.prompt, row.country, row.capitals, known)
        for row in rows.itertuples()
    ]
    return rows.assign(response=kinds, correct=[kind == CORRECT for kind in kinds])


def response_type(
    output: str, question: str, country: str, capitals: Iterable[str], cities: set[str]
) -> str:
    answer = _answer(output)
    if is_empty(output):
        return EMPTY
    if answer in map(_answer, capitals):
        return CORRECT
    if answer.removeprefix("the ") == _answer(country):
        return COUNTRY_NAME
    if answer in cities:
        return OTHER_CITY
    said, asked, name = (_phrase(text) for text in (output, question, country))
    if said.startswith(asked):
        return REPETITION
    subject, _, predicate = said.partition(" is ")
    topic = f"capital of {name}"
    if {subject, predicate} <= {topic, name, "capital"} and topic in (subject, predicate):
        return TAUTOLOGY
    return MISCELLANEOUS


def _answer(text: str) -> str:
    """Ignoring case, accents and a final stop."""
    return strip_latin_accents(fold(text)).replace("’", "'").removesuffix(".").strip()


def _phrase(text: str) -> str:
    return " ".join(word for word in words(strip_latin_accents(text)) if word != "the")
