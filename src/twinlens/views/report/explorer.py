"""Examples as the compact data that the layer explorer draws."""

from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import seaborn as sns

from twinlens.views.colours import PLACES

TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
TEMPLATES.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
# Named here, so that editing one rebuilds the report.
SHARED_PARTS = "layers.html", "explorer.html", "explorer.js", "style.css"


def explorer_data(examples: dict[str, pd.DataFrame], palette: str = "colorblind") -> dict[str, Any]:
    """From each study's table of examples."""
    groups = [
        {
            "study": study,
            "model": model,
            "dataset": dataset,
            "outOf": int(rows["out_of"].iloc[0]),
            "items": [_item(layers) for _, layers in rows.groupby("item")],
        }
        for study, table in examples.items()
        for (model, dataset), rows in table.groupby(["model", "dataset"], sort=False)
    ]
    shades = sns.color_palette(palette, 10).as_hex()
    return {"groups": groups, "colours": {name: shades[place] for name, place in PLACES.items()}}


def _item(rows: pd.DataFrame) -> dict[str, Any]:
    first = rows.iloc[0]
    if "tokens" in rows:
        shown = [[list(r.tokens), round(float(r.contribution), 2)] for r in rows.itertuples()]
    else:
        shown = [[output] for output in rows["output"]]
    return {
        "prompt": first["prompt"],
        "reference": first["reference"],
        "answer": first.get("answer", ""),
        "target": first.get("explained", ""),
        "right": None if pd.isna(first["right"]) else bool(first["right"]),
        "layers": [
            [layer, label, *rest]
            for layer, label, rest in zip(rows["layer"], rows["label"], shown, strict=True)
        ],
    }
