"""The report's parts, in the order in which a newcomer needs them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from twinlens.tables.storing import read_table
from twinlens.views.explorer.data import explorer_data
from twinlens.views.pages import data_url, render
from twinlens.views.report.claims import claim_views
from twinlens.views.report.exhibits import figures_of, tables_of
from twinlens.views.report.verdicts import PLURALS, listed, tally


@dataclass
class StudyResults:
    """What the report says of one study. `texts` is its texts.yaml."""

    texts: Mapping[str, Any]
    tables: Mapping[str, pd.DataFrame]
    headlines: list[str] = field(default_factory=list)
    ours: list[tuple[str, str]] = field(default_factory=list)  # a claim's id, and our result
    colours: Mapping[str, int] = field(default_factory=dict)


def render_report(
    results: Path,
    studies: Mapping[str, StudyResults],
    claims: pd.DataFrame,
    provenance: Mapping[str, Any],
) -> str:
    """The page shows what the folder `results` holds, so without examples it has no explorer."""
    config = provenance["config"]
    tested = {
        name: claims[claims["id"].isin(list(study.texts.get("claims", [])))]
        for name, study in studies.items()
    }
    # A study that bears on no claim ran on the user's own data, and comes first.
    names = sorted(studies, key=lambda name: not tested[name].empty)
    figure_numbers, table_numbers = count(1), count(1)
    sections: list[dict[str, Any]] = []
    for name in names:
        study = studies[name]
        figures = figures_of(results / name / "figures", study.texts, figure_numbers)
        sections.append(
            {
                "name": name,
                "texts": study.texts,
                "headlines": study.headlines,
                "models": _models(study),
                "data": [own for own in provenance.get("datasets", []) if name in own["studies"]],
                "figures": figures,
                "tables": tables_of(results / name / "tables", study, table_numbers),
                "claims": claim_views(tested[name], study.texts, study.ours, figures),
            }
        )
    judged = [claim for section in sections for claim in section["claims"]]
    files = {name: results / name / "examples.parquet" for name in names}
    examples = {name: read_table(file) for name, file in files.items() if file.exists()}
    colours = {name: study.colours for name, study in studies.items()}
    return render(
        "report/report.html",
        title=f"twinlens report: {config['run']}",
        sections=sections,
        claims=judged,
        tally=tally(claim["verdict"] for claim in judged) if judged else "",
        verdicts=list(PLURALS),
        claims_csv=data_url(claims.to_csv(index=False).encode(), "text/csv"),
        explorer=explorer_data(examples, config["figures"]["palette"], colours),
        provenance=provenance,
        config=yaml.safe_dump(config, sort_keys=False, allow_unicode=True),
    )


def _models(study: StudyResults) -> str:
    columns = (table["model"] for table in study.tables.values() if "model" in table)
    names = dict.fromkeys(str(name) for column in columns for name in column.dropna().unique())
    return listed(names) if names else ""
