"""Copy a run's aggregates to results/reference, leaving out all that quotes a dataset."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd

from twinlens.studies.report import build_report

run, reference = Path(sys.argv[1]), Path("results/reference")
provenance = json.loads((run / "provenance.json").read_bytes())
if provenance["config"]["mirror"]:
    provenance["config"]["mirror"] = "MIRROR"  # a path that means nothing elsewhere

shutil.rmtree(reference, ignore_errors=True)
for path in (*run.glob("*/tables/*.csv"), *run.glob("*/figures/*"), run / "claims.csv"):
    if not path.name.startswith(("example", ".")):
        copy = reference / path.relative_to(run)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
claims = pd.read_csv(run / "claims.csv", dtype={"n": "Int64"})
page = build_report(reference, claims, provenance)
(reference / "report.html").write_text(page, encoding="utf-8")
(reference / "provenance.json").write_text(json.dumps(provenance, indent=2) + "\n")
