"""The formula generator's speed and, given a mirror, how like the real data its output is."""

import pandas as pd

from benchmarks.measure import timed
from twinlens.datasets.catalog import TEMPLATE_FILES
from twinlens.datasets.generated_formulas import random_formulas, template_formulas
from twinlens.datasets.propositions import read_formulas
from twinlens.tables.reading import read_lines

COUNT = 200_000


def run(sources, _device):
    seconds, formulas = timed(lambda: random_formulas(COUNT, 35, 0, held_out=False))
    print(
        f"{COUNT} labelled formulas in {seconds:.0f} s, or {seconds * 1e6 / COUNT:.0f} s a million"
    )
    print("generated labels by size:", _sizes(formulas["label"]))
    if sources.mirror:
        print(
            "real labels by size:",
            _sizes(read_lines(sources.file("logic", "prop/proprandom35_val.tgt"))),
        )
        for name, rows in template_formulas().groupby("dataset"):
            ours, real = (
                set(rows["formula"]),
                set(read_formulas(sources.file("logic", TEMPLATE_FILES[name]))),
            )
            print(f"{name}: {len(ours)} generated, {len(real)} real, {len(ours & real)} in both")


def _sizes(labels):
    shares = pd.Series(labels).str.count("[01]").value_counts(normalize=True).sort_index()
    return ", ".join(f"{size}: {share:.1%}" for size, share in shares.items())
