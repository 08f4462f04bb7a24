import json
from pathlib import Path

from twinlens.io.tables import read_table
from twinlens.pipeline.job import current_job
from twinlens.views.report.page import render_report
from twinlens.views.report.scorecard import scorecard

with current_job() as job:
    provenance = json.loads(Path(job.input.provenance).read_bytes())
    quantities = read_table(path for path in job.input.tables if Path(path).stem == "claims")
    claims = scorecard(quantities, provenance["config"])
    job.write("claims", claims)
    job.write_text("page", render_report(Path(job.output.page).parent, claims, provenance))
