import json
from pathlib import Path

from twinlens.pipeline.provenance import provenance
from twinlens.pipeline.running import current_job

with current_job() as job:
    results = Path(job.output.provenance).parent
    record = provenance(
        job.params.config, job.params.datasets, job.input.models, job.input.data, results
    )
    job.write_text("provenance", json.dumps(record, indent=2, ensure_ascii=False))
