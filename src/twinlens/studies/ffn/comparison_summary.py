"""The comparison of readings as one table: stage rates and faithfulness, with intervals."""

import numpy as np
import pandas as pd

from twinlens.ffn.names import SELF_EMPHASIS, SEMANTIC
from twinlens.metrics.bootstrap import ESTIMATE, difference, interval, mean_draws, ratio, sum_draws
from twinlens.studies.ffn.variants import (
    EFFECT,
    ERASURE,
    LOGIT_LENS,
    NO_CONTROL,
    PUSH_CARRIED,
    PUSH_LOST,
    RANDOM_UNITS,
    WEIGHTED,
)

STAGE_RATES = (SEMANTIC, SELF_EMPHASIS)
COLUMNS = ["reading", "control", "measure", *ESTIMATE]
# A new reading against its baselines and its stronger control, on the same items.
LEADS = {
    (ERASURE, f"minus the {LOGIT_LENS}"): (LOGIT_LENS, NO_CONTROL),
    (ERASURE, f"minus its {RANDOM_UNITS}"): (ERASURE, RANDOM_UNITS),
    (WEIGHTED, f"minus the {LOGIT_LENS}"): (LOGIT_LENS, NO_CONTROL),
    (WEIGHTED, f"minus its {RANDOM_UNITS}"): (WEIGHTED, RANDOM_UNITS),
    (WEIGHTED, f"minus {ERASURE}"): (ERASURE, NO_CONTROL),
}


def readings_table(compared: pd.DataFrame) -> pd.DataFrame:
    """A row for each reading, control and measure, from the labelled rows of `compare_readings`."""
    if compared.empty:
        return pd.DataFrame(columns=COLUMNS)
    count = compared["item"].nunique()
    draws = {key: _measures(own) for key, own in compared.groupby(COLUMNS[:2], sort=False)}
    rows = [
        [*key, measure, *interval(own, count, count if measure in STAGE_RATES else None).values()]
        for key, measures in draws.items()
        for measure, own in measures.items()
    ]
    for (reading, name), rival in LEADS.items():
        for measure, own in draws[reading, NO_CONTROL].items():
            lead = difference(own, draws[rival][measure], paired=True)
            rows.append([reading, name, measure, *interval(lead, count).values()])
    return pd.DataFrame(rows, columns=COLUMNS)


def _measures(rows: pd.DataFrame) -> dict[str, np.ndarray]:
    """Stages are shares of items. Pushes are summed over items and layers before dividing."""

    def share(part: str, whole: str) -> np.ndarray:
        return ratio(sum_draws(rows[part], rows["item"]), sum_draws(rows[whole], rows["item"]))

    shown = {stage: (rows["stage"] == stage).groupby(rows["item"]).any() for stage in STAGE_RATES}
    return {
        EFFECT: mean_draws(rows["effect"], rows["item"]),
        PUSH_CARRIED: share("push_carried", "gap"),
        PUSH_LOST: share("push_lost", "push"),
    } | {stage: mean_draws(own, own.index) for stage, own in shown.items()}
