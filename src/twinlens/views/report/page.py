"""A run's report: one HTML file that needs nothing else."""

import base64
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from twinlens.views.report.explorer import TEMPLATES, explorer_data

# Small enough to read whole.
SHOWN_TABLES = {
    "ffn": ["overall", "uncertainty"],
    "capitals": ["splits"],
    "logic": ["noise"],
    "translation": ["metrics"],
    "speech": ["emergence"],
}


def render_report(
    results: Path,
    claims: pd.DataFrame,
    provenance: dict[str, Any],
    texts: dict[str, Any],
    *,
    with_examples: bool = True,
) -> str:
    """Without examples, the page holds no text from any dataset."""
    config = provenance["config"]
    studies = [
        {
            "name": name,
            "title": texts[name]["title"],
            "figures": list(
                _figures(results / name / "figures", texts[name]["figures"], with_examples)
            ),
            "tables": {
                table: pd.read_parquet(results / name / "tables" / f"{table}.parquet")
                for table in SHOWN_TABLES[name]
            },
        }
        for name in config["studies"]
    ]
    examples = {
        name: pd.read_parquet(results / name / "examples.parquet")
        for name in config["studies"]
        if with_examples
    }
    return TEMPLATES.get_template("report.html").render(
        title=f"twinlens report: {config['run']}",
        tests=[
            rows for _, rows in claims.groupby(["id", "model", "data"], sort=False, dropna=False)
        ],
        studies=studies,
        explorer=explorer_data(examples, config["figures"]["palette"]),
        provenance=provenance,
        config=yaml.safe_dump(config, sort_keys=False, allow_unicode=True),
        cell=_cell,
    )


def _figures(
    folder: Path, captions: dict[str, str], with_examples: bool
) -> Iterable[dict[str, str]]:
    for kind, caption in captions.items():
        for path in sorted(folder.glob("*.png")):
            if path.stem.split("--")[0] == kind and (
                with_examples or not kind.startswith("example")
            ):
                yield {
                    "name": path.stem,
                    "caption": caption,
                    "png": base64.b64encode(path.read_bytes()).decode(),
                }


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "–"
    return f"{value:.3g}" if isinstance(value, float) and abs(value) < 1000 else str(value)
