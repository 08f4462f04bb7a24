"""Patching: give one place its value from a second run, and measure how far the answer falls."""

from collections.abc import Iterator
from typing import Any, Unpack

import pandas as pd

from twinlens.arguments import choice
from twinlens.causes.runs import Place, Runs
from twinlens.causes.second_run import SecondRuns
from twinlens.causes.stacks import model_stacks
from twinlens.lm.model import Answers, Options, Request
from twinlens.lm.rows import finished, question_columns
from twinlens.models.model import ModelSource

BY = ("residual", "attention", "ffn", "head")


def patch(
    model: ModelSource,
    prompts: Any,
    targets: Answers = None,
    contrast: Answers = None,
    versus: Any = None,
    blank: Any = None,
    by: str = "residual",
    *,
    after: Any = None,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Measure exactly where an answer comes from, by layer and position, or by head.

    Args:
        model: A hub id, a folder, or a loaded model.
        prompts: As in `ffn_lens`.
        targets: The answer, whose log-probability is measured. By default the model's own.
        contrast: Another answer, whose log-probability is subtracted.
        versus: A second prompt for each, from which the patched values come.
        blank: In its place, words to blank out, or a start and an end in seconds to silence.
            With neither, the words that matter most are blanked.
        by: `residual` (each block's input), `attention` or `ffn` at each position; or `head`.
        after: For an encoder-decoder, the start of the output that the answer follows.

    Returns:
        A row for each place: item, stack, layer, position and token or index, and `effect`, how
        far the objective falls. `gap` is how far it falls in the second run as a whole.
    """
    request = Request.checked(prompts, targets, contrast, options, "versus", "blank")
    second_runs = SecondRuns(request, versus, blank, after)
    by = choice("by", by, BY)

    with model_stacks(model, request) as stacks:
        every_runs = (second_runs.of(question, stacks) for question in stacks.questions(request))
        table = pd.DataFrame([row for runs in every_runs for row in _rows(runs, by)])
        return finished(table, "patch", request, stacks.network, {"by": by})


def _rows(runs: Runs, by: str) -> Iterator[dict[str, Any]]:
    rows, places = [], []
    for name in runs.named(by, f"cross_{by}"):
        where = {"kind": name.kind, "stack": name.stack, "layer": name.layer}
        if by == "head":
            for head in range(runs.stacks.parts[name].count):
                rows.append(where | {"index": head})
                places.append(Place(name, head))
        else:
            for position, span in enumerate(runs.spans[name.stack]):
                rows.append(where | {"position": position, "token": span.label})
                places.append(Place(name, 0, span.tokens))

    shared = question_columns(runs.question, runs.stacks.spell) | runs.columns
    for row, effect in zip(rows, runs.falls([[place] for place in places]), strict=True):
        yield {"item": runs.question.item, **row, "effect": effect, "gap": runs.gap, **shared}
