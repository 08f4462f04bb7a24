"""Publish a run's studies in results/reference, and rebuild the report from all that is there.

    python tools/publish_reference.py [RUN]

Only aggregates are copied, so nothing quotes a dataset. Without a run, it only rebuilds.
"""

import json
import shutil
import sys
from collections import defaultdict
from pathlib import Path

import pandas as pd

from twinlens.studies.registry import STUDIES
from twinlens.studies.report import build_report
from twinlens.studies.texts import texts_of

REFERENCE = Path("results/reference")


def publish(run):
    provenance = json.loads((run / "provenance.json").read_bytes())
    if provenance["config"]["mirror"]:
        provenance["config"]["mirror"] = "MIRROR"  # a path that means nothing elsewhere
    claims = read_claims(run)
    for study in provenance["config"]["studies"]:
        folder = REFERENCE / study
        shutil.rmtree(folder, ignore_errors=True)
        private = shutil.ignore_patterns("example*", "*.parquet", ".*")
        for part in ("tables", "figures"):
            shutil.copytree(run / study / part, folder / part, ignore=private)
        own = claims[claims["id"].isin(list(texts_of(study)["claims"]))]
        own.to_csv(folder / "claims.csv", index=False)
        (folder / "provenance.json").write_text(json.dumps(provenance, indent=2) + "\n")


def rebuild():
    studies = [study for study in STUDIES if (REFERENCE / study).exists()]
    claims = pd.concat([read_claims(REFERENCE / study) for study in studies], ignore_index=True)
    claims.to_csv(REFERENCE / "claims.csv", index=False)
    page = build_report(REFERENCE, claims, joint_provenance(studies))
    (REFERENCE / "report.html").write_text(page, encoding="utf-8")


def joint_provenance(studies):
    """The first study's, with each other study's own config, data and models."""
    records = {s: json.loads((REFERENCE / s / "provenance.json").read_bytes()) for s in studies}
    joint = records[studies[0]] | {"datasets": []}
    joint["config"] = joint["config"] | {"studies": studies}
    made = defaultdict(list)
    for study, record in records.items():
        joint["config"][study] = record["config"][study]
        joint["data"] = joint["data"] | record["data"]
        joint["models"] = joint["models"] | record["models"]
        own = [dataset for dataset in record["datasets"] if study in dataset["studies"]]
        joint["datasets"] += [dataset | {"studies": [study]} for dataset in own]
        made[f"on {record['date']} at commit {record['commit']}"].append(study)
    if len(made) > 1:
        runs = [f"{', '.join(own)} {when}" for when, own in made.items()]
        joint["note"] = f"The studies ran apart: {'; '.join(runs)}."
    return joint


def read_claims(folder):
    return pd.read_csv(folder / "claims.csv", dtype={"n": "Int64"})


for name in sys.argv[1:]:
    publish(Path(name))
rebuild()
