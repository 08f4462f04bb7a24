"""The logic study's training set and evaluation sets, with no formula in both."""

from collections.abc import Mapping

import pandas as pd

from twinlens.datasets.catalog import TEMPLATE_FILES
from twinlens.datasets.generated_formulas import label_of, random_formulas, template_formulas
from twinlens.datasets.propositions import read_formulas, read_labelled, read_short_tests
from twinlens.text.formulas import SHORT


def training_set(
    files: Mapping[str, str], formulas: int, longest: int, size_decay: float, seed: int
) -> pd.DataFrame:
    if "train" not in files:
        return random_formulas(formulas, longest, seed, held_out=False, size_decay=size_decay)
    tested = {*read_labelled(files["validation"])["formula"], *read_short_tests(files["short"])}
    examples = read_labelled(files["train"])
    unseen = ~examples["formula"].isin({*tested, *template_formulas()["formula"]})
    return examples[unseen].head(formulas)


def evaluation_sets(files: Mapping[str, str], count: int, longest: int, seed: int) -> pd.DataFrame:
    """Up to `count` formulas each of `validation`, `short`, and the templates T1 to T4."""
    if "validation" in files:
        validation = read_labelled(files["validation"])
        short = _labelled(read_short_tests(files["short"]))
    else:
        validation = random_formulas(count, longest, seed, held_out=True)
        short = random_formulas(count, min(SHORT, longest), seed, held_out=True)
    sets = {"validation": validation, "short": short}
    generated = template_formulas().groupby("dataset")["formula"].agg(list)
    for name in TEMPLATE_FILES:
        sets[name] = _labelled(read_formulas(files[name]) if name in files else generated[name])
    samples = [
        rows.sample(frac=1, random_state=seed).head(count).assign(dataset=name)
        for name, rows in sets.items()
    ]
    return pd.concat(samples, ignore_index=True).reset_index(names="item")


def _labelled(formulas: list[str]) -> pd.DataFrame:
    return pd.DataFrame({"formula": formulas, "label": map(label_of, formulas)})
