"""A run's report, from its studies' tables, figures and texts."""

from pathlib import Path
from typing import Any

import pandas as pd

from twinlens.studies.texts import texts_of
from twinlens.views.report.page import render_report


def build_report(
    results: Path, claims: pd.DataFrame, provenance: dict[str, Any], with_examples: bool = True
) -> str:
    """One HTML page. Without examples, it holds no text from any dataset."""
    texts = {name: texts_of(name) for name in provenance["config"]["studies"]}
    return render_report(results, claims, provenance, texts, with_examples=with_examples)
