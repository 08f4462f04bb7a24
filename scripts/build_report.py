import json
from pathlib import Path

from twinlens.pipeline.running import current_job
from twinlens.studies.report import build_report
from twinlens.studies.scorecard import scorecard
from twinlens.tables.storing import read_table

with current_job() as job:
    provenance = json.loads(Path(job.input.provenance).read_bytes())
    quantities = read_table([path for path in job.input.tables if Path(path).stem == "claims"])
    claims = scorecard(quantities, job.params.claims)
    job.write("claims", claims)
    job.write_text("page", build_report(Path(job.output.page).parent, claims, provenance))
