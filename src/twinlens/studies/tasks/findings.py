"""The tasks' results in sentences, for the report."""

from collections.abc import Iterator

from twinlens.views.saving import Tables
from twinlens.views.wording import estimate


def headlines(tables: Tables) -> Iterator[str]:
    """Each model's own score on each task."""
    scores = tables["scores"].query("lens != 'tuned'")
    for (task, model), rows in scores.groupby(["dataset", "model"], sort=False):
        top = rows.iloc[-1]
        yield f"{model}, {task}: {top['measure']} {estimate(top)} on {top['n']} items."


def in_the_papers_terms(tables: Tables) -> Iterator[tuple[str, str]]:
    """No paper has these tasks."""
    yield from ()
