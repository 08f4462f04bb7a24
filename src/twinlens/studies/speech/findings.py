"""The speech study's results in sentences, for the report."""

from collections.abc import Iterator

from twinlens.studies.speech.types import EMPTY, ONE_WORD, POOLED
from twinlens.views.saving import Tables
from twinlens.views.wording import estimate, percent, tuning_gain

TASKS = {"transcribe": "transcription", "translate": "translation"}


def headlines(tables: Tables) -> Iterator[str]:
    """Each model's own error rate, and what the tuned lens changes halfway up."""
    errors = tables["errors"]
    pooled = errors[(errors["language"] == POOLED) & (errors["measure"] == "error_rate")]
    for (model, task), rows in pooled.groupby(["model", "task"], sort=False):
        top = rows.loc[rows["layer"].idxmax()]
        yield f"{model}, {TASKS[task]}: an error rate of {estimate(top)} on {top['n']} clips."
    if len(tables.get("tuned", ())):
        pooled = tables["tuned"].query("language == @POOLED and measure == 'capped'")
        for (model, task), rows in pooled.groupby(["model", "task"], sort=False):
            yield f"{model}, {TASKS[task]}: the capped error rate {tuning_gain(rows)}."


def in_the_papers_terms(tables: Tables) -> Iterator[tuple[str, str]]:
    """Each claim's id, with a result of ours."""
    types = tables["types"].query("language == @POOLED and task == 'transcribe'")
    emergence = tables["emergence"].query("language == @POOLED")
    for model, rows in types.groupby("model", sort=False):
        top = rows["layer"].max()
        own = emergence[emergence["model"] == model].to_dict("records")
        layers = ", and ".join(f"{estimate(row)} for {TASKS[row['task']]}" for row in own)
        yield "D9", f"{model}: of {top} layers, the one at which a task emerges is {layers}."

        early = rows[rows["layer"] <= top / 4].groupby("type")["value"].mean()
        shares = f"{percent(early[EMPTY])} are empty and {percent(early[ONE_WORD])} one word"
        yield "D10", f"{model}: of the transcriptions from layers 0 to {top // 4}, {shares}."
