"""Sentences to translate, and the prompts that ask for it."""

import pandas as pd

from twinlens.text.languages import language_name

T5_FAMILIES = ("t5", "mt5", "umt5")
T5_PROMPT = "translate {source} to {target}: {text}"


def sample_sentences(pairs: pd.DataFrame, direction: str, count: int, seed: int) -> pd.DataFrame:
    """`item` is the row's place in its file, so every Flores direction gets the same sentences."""
    sample = pairs.reset_index(names="item").sample(frac=1, random_state=seed).head(count)
    source, target = direction.split("-")
    return sample.assign(source_language=source, target_language=target)


def prompts(items: pd.DataFrame, template: str | None, model_type: str) -> list[str]:
    template = template or (T5_PROMPT if model_type in T5_FAMILIES else "{text}")
    return [
        template.replace("{source}", language_name(row.source_language))
        .replace("{target}", language_name(row.target_language))
        .replace("{text}", row.source)
        for row in items.itertuples()
    ]
