"""The FFN study's results in sentences, for the report."""

from collections.abc import Callable, Iterator

import pandas as pd

from twinlens.ffn.names import MAIN_STAGES, SEMANTIC
from twinlens.studies.ffn.variants import (
    CRITICAL,
    DOUBLE_K,
    ERASURE,
    HALF_K,
    LENS,
    LOGIT_LENS,
    NO_CONTROL,
    PUSH_LOST,
    RANDOM_KEYS,
    SPAN,
)
from twinlens.views.saving import Tables
from twinlens.views.wording import estimate, number, percent

RUN = ["model", "dataset"]


def headlines(tables: Tables) -> Iterator[str]:
    """Each model's accuracy, which says how many items the stages rest on, and its readings."""
    compared = tables["readings"][tables["readings"]["control"] == NO_CONTROL]
    for row in tables["overall"].query("measure == 'accuracy'").to_dict("records"):
        right = f"{estimate(row, percent)} of {row['n']} answers are right"
        own = compared[
            (compared["model"] == row["model"]) & (compared["dataset"] == row["dataset"])
        ]
        yield f"{row['model']}, {row['dataset']}: {right}.{_readings(own)}"


def _readings(compared: pd.DataFrame) -> str:
    if compared.empty:
        return ""
    values = compared.pivot(index="reading", columns="measure", values="value")
    values = values.loc[[ERASURE, SPAN, LOGIT_LENS]]
    found, lost = (" / ".join(map(percent, values[name])) for name in (SEMANTIC, PUSH_LOST))
    return (
        f" Erasure / span / the logit lens find the source word's meaning in {found} of them, "
        f"and the critical units lose {lost} of their push without the tokens shown."
    )


def in_the_papers_terms(tables: Tables) -> Iterator[tuple[str, str]]:
    """Each claim's id, with a result of ours."""
    for (model, dataset), overall in tables["overall"].groupby(RUN, sort=False):
        own = {
            name: table[(table["model"] == model) & (table["dataset"] == dataset)]
            for name, table in tables.items()
            if "dataset" in table
        }
        found = [("F6", _uncertainty(own["uncertainty"]))]
        if dataset.startswith("cloze"):
            found.append(("F3", _stages(own["stage_counts"])))
        else:
            share = overall[overall["measure"] == "ffn_share"].iloc[0]
            found += [
                ("F1", f"FFNs supply {estimate(share, percent)} of the logit"),
                ("F2", _stages(own["stage_counts"])),
                ("F4", _similarity(own["adjacent"])),
                ("F5", _ablation(own["ablation"])),
                ("F7", _sensitivity(own["stage_counts"])),
            ]
        yield from ((claim, f"{model}, {dataset}: {text}.") for claim, text in found if text)


def _by_stage(
    rows: pd.DataFrame, measure: str, write: Callable[[float], str], first: int = 0
) -> str:
    """A measure for each stage in the paper's order, from the `first` on."""
    values = rows[rows["measure"] == measure].set_index("stage")["value"]
    ordered = values.reindex(MAIN_STAGES[first:])
    return " / ".join("–" if pd.isna(value) else write(value) for value in ordered)


def _stages(counts: pd.DataFrame) -> str:
    if counts.empty:
        return ""
    lens, random = (counts[counts["reading"] == name] for name in (LENS, RANDOM_KEYS))
    return (
        f"the three stages lie at mean layers {_by_stage(lens, 'mean_layer', number)}, "
        f"and show in {_by_stage(lens, 'present', percent)} of the right answers "
        f"(through random units, in {_by_stage(random, 'present', percent)})"
    )


def _similarity(adjacent: pd.DataFrame) -> str:
    critical = adjacent[adjacent["measure"] == "critical"].set_index("layer")["value"]
    if critical.empty:
        return ""
    floor = adjacent.loc[adjacent["measure"] == "random", "value"].mean()
    return (
        f"similarity to the next layer runs from {number(critical.min())} to "
        f"{number(critical.max())}, at layer {critical.idxmax()}. Random units give {number(floor)}"
    )


def _ablation(ablation: pd.DataFrame) -> str:
    rows = ablation[ablation["condition"] == CRITICAL]
    if rows.empty:
        return ""
    return (
        f"{_by_stage(rows, 'flipped', percent)} of answers flip, the probability drops by "
        f"{_by_stage(rows, 'probability_drop', '{:.2f}'.format)}, and perplexity rises by "
        f"{_by_stage(rows, 'perplexity_rise', number)}"
    )


def _uncertainty(methods: pd.DataFrame) -> str:
    auroc = methods.set_index("method")["value"]
    if pd.isna(auroc["hybrid"]):
        return "AUROC is undefined, since the answers are all right or all wrong"
    return f"AUROC {auroc['hybrid']:.4f} for the hybrid against {auroc['entropy']:.4f} for entropy"


def _sensitivity(counts: pd.DataFrame) -> str:
    if counts.empty:
        return ""
    half, own, double = (
        _by_stage(counts[counts["reading"] == name], "present", percent, first=1)
        for name in (HALF_K, LENS, DOUBLE_K)
    )
    shares = f"{own} of the right answers; at half k in {half}, and at twice k in {double}"
    return f"Semantic Mapping / Self Emphasis show in {shares}"
