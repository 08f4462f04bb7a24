"""The report's wording: the claims, and how to read each figure."""

from pathlib import Path

import yaml

CLAIMS, STUDIES = (
    yaml.safe_load(Path(__file__).with_name(name).read_bytes())
    for name in ("claims.yaml", "studies.yaml")
)


def figure_captions() -> dict[str, dict[str, str]]:
    """By the rule that draws them, for Snakemake's own report."""
    return {f"draw_{name}": study["figures"] for name, study in STUDIES.items()}
