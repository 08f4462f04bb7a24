"""A run's report, from its studies' tables, figures and texts."""

from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from twinlens.studies.texts import texts_of
from twinlens.views.report.page import StudyResults, render_report


def build_report(results: Path, claims: pd.DataFrame, provenance: dict[str, Any]) -> str:
    """One HTML page, of what the folder `results` holds."""
    studies = {
        name: study_results(name, results / name) for name in provenance["config"]["studies"]
    }
    return render_report(results, studies, claims, provenance)


def read_tables(folder: Path) -> dict[str, pd.DataFrame]:
    """A study's aggregate tables. Only an empty cell is missing: `None` may be a group's name."""
    files = sorted((folder / "tables").glob("[!.]*.csv"))
    return {file.stem: pd.read_csv(file, keep_default_na=False, na_values=[""]) for file in files}


def study_results(name: str, folder: Path) -> StudyResults:
    """What the report says of the study whose results are in `folder`."""
    colours = import_module(f"twinlens.studies.{name}.figures").COLOURS
    return StudyResults(texts_of(name), read_tables(folder), colours)
