"""Translation quality by layer, direction and resource level, and claims D7 and D8."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sacrebleu.metrics import CHRF

from twinlens.metrics.bootstrap import interval, mean_draws, ratio
from twinlens.metrics.overlap import corpus_scores
from twinlens.studies.examples import at_top_layer, sample_examples
from twinlens.studies.quantities import Quantity, claims_table, quantity
from twinlens.studies.translation.corpus import corpus_draws
from twinlens.text.languages import language_code

HIGH, FROM_LOW, INTO_LOW = "high-resource", "from low-resource", "into low-resource"
KEY = ["model", "dataset", "item", "layer"]
OPTIONAL = {"comet": "COMET", "delta_ted": "ΔTED"}
RIGHT_CHRF = 50  # only for the explorer's filter


def summarise(
    scores: pd.DataFrame,
    comet: pd.DataFrame,
    ted: pd.DataFrame,
    low_resource: list[str],
    enabled: dict[str, bool],
    examples: int,
) -> dict[str, pd.DataFrame]:
    for optional in (comet, ted):
        if len(optional):
            scores = scores.merge(optional, on=KEY, how="left", validate="one_to_one")
    into, out_of = (
        scores[f"{side}_language"].map(language_code).isin(low_resource)
        for side in ("target", "source")
    )
    scores = scores.assign(resource=np.select([into, out_of], [INTO_LOW, FROM_LOW], HIGH))
    draws = pd.DataFrame(_draws(scores))
    levels = draws.groupby(["model", "resource", "layer", "measure"], sort=False, as_index=False)
    levels = levels.agg(draws=("draws", _mean), n=("n", "sum"), directions=("dataset", "size"))
    tested = (
        (model, ", ".join(own["dataset"].unique()), _claims(own, draws[draws["model"] == model]))
        for model, own in scores.groupby("model", sort=False)
    )
    status = [
        {"metric": name, "status": _status(column, enabled[column], set(draws["measure"]))}
        for column, name in OPTIONAL.items()
    ]
    return {
        "quality": _intervals(draws),
        "levels": _intervals(levels),
        "metrics": pd.DataFrame(status),
        "claims": claims_table(tested),
        "examples": sample_examples(_examples(scores), examples),
    }


def _draws(scores: pd.DataFrame) -> Iterator[dict]:
    by = ["model", "dataset", "resource", "layer"]
    for key, rows in scores.groupby(by, sort=False):
        where = dict(zip(by, key, strict=True), n=len(rows))
        for name in ("bleu", "chrf"):
            signature = rows[f"{name}_signature"].iloc[0]
            yield where | {
                "measure": name,
                "draws": corpus_draws(rows, name),
                "signature": signature,
            }
        for name in ("delta_rep", *OPTIONAL):
            if name in rows and rows[name].notna().any():
                yield where | {"measure": name, "draws": mean_draws(rows[name], rows["item"])}


def _claims(scores: pd.DataFrame, draws: pd.DataFrame) -> Iterator[Quantity]:
    top, n = scores["layer"].max(), len(scores[scores["layer"] == 0])
    bleu = draws[draws["measure"] == "bleu"]
    if (low := bleu["resource"] == INTO_LOW).any() and not low.all():
        others, into_low = (
            ratio(*(_mean(own.loc[own["layer"] == layer, "draws"]) for layer in (top // 2, top)))
            for own in (bleu[~low], bleu[low])
        )
        name = "middle layer's BLEU as a share of the top's: others minus into low-resource"
        yield quantity("D7", name, others - into_low, n, ">", 0)

    early = scores["layer"] <= top / 2
    first, second = (
        mean_draws(scores["delta_rep"].where(half), scores["item"]) for half in (early, ~early)
    )
    yield quantity("D8", "ΔREP, first half of layers minus second", first - second, n, ">", 0)
    ted = scores.reindex(columns=["dataset", "item", "delta_ted"]).dropna()
    parsed = len(ted.drop_duplicates(["dataset", "item"]))
    name = "ΔTED" if parsed else "ΔTED (not measured)"
    yield quantity("D8", name, mean_draws(ted["delta_ted"], ted["item"]), parsed, "<", 0)


def _status(column: str, enabled: bool, measured: set[str]) -> str:
    if column in measured:
        return "measured"
    return "on, but no direction and layer qualified" if enabled else "off in this run"


def _examples(scores: pd.DataFrame) -> pd.DataFrame:
    chrf = corpus_scores(CHRF(), np.stack(scores["chrf_statistics"].tolist()))
    rows = scores.assign(prompt=scores["source"], label="", good=chrf >= RIGHT_CHRF)
    return rows.assign(right=at_top_layer(rows, "good", ["model", "dataset", "item"]))


def _mean(draws: pd.Series) -> np.ndarray:
    return np.mean(draws.tolist(), axis=0)


def _intervals(draws: pd.DataFrame) -> pd.DataFrame:
    estimates = pd.DataFrame(map(interval, draws["draws"], draws["n"]), index=draws.index)
    return pd.concat([draws.drop(columns=["draws", "n"]), estimates], axis=1)
