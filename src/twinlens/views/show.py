"""The layer explorer for one table from either lens, as a file or in a notebook."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from twinlens.io.files import atomic
from twinlens.views.report.explorer import TEMPLATES, explorer_data


@dataclass(frozen=True, repr=False)
class LayerView:
    html: str

    def save(self, path: str | Path) -> None:
        with atomic(path) as scratch:
            scratch.write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width:100%;height:720px;border:0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html)}"></iframe>'


def show(
    table: pd.DataFrame, inputs: Sequence[object] | None = None, model: str = "model"
) -> LayerView:
    """A page for what `ffn_lens` or `decoder_lens` returned. `inputs` gives each item its name."""
    names = [inputs] if isinstance(inputs, str | Path) else list([] if inputs is None else inputs)
    is_ffn = "tokens" in table
    label = table["stage"].fillna("") if "stage" in table else ""
    spelled = table.attrs.get("target_text", {})
    examples = table.assign(
        model=model,
        dataset=table.get("task", "inputs"),
        prompt=[str(names[item]) if names else f"item {item}" for item in table["item"]],
        reference="",
        explained=[spelled.get(target, "") for target in table["target"]] if is_ffn else "",
        right=None,
        label=label if is_ffn else table["truncated"].map({True: "truncated", False: ""}),
        out_of=table["item"].nunique(),
    )
    lens = "FFN Lens" if is_ffn else "DecoderLens"
    page = TEMPLATES.get_template("layers.html")
    return LayerView(
        page.render(title=f"{lens}: {model}", explorer=explorer_data({lens: examples}))
    )
