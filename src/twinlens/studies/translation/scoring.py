"""Per-sentence statistics of each layer's translation."""

import pandas as pd
from sacrebleu.metrics import CHRF

from twinlens.metrics.overlap import bleu_for, delta_rep, sentence_statistics, signature
from twinlens.text.languages import language_code


def score(rows: pd.DataFrame) -> pd.DataFrame:
    """`rows` are one direction's outputs, beside their items."""
    language = language_code(rows["target_language"].iloc[0])
    texts = rows["output"].tolist(), rows["reference"].tolist()
    scored = rows.assign(
        delta_rep=[delta_rep(*pair, language) for pair in zip(*texts, strict=True)]
    )
    for name, metric in (("bleu", bleu_for(language)), ("chrf", CHRF())):
        scored[f"{name}_statistics"] = sentence_statistics(metric, *texts)
        scored[f"{name}_signature"] = signature(metric)
    return scored
