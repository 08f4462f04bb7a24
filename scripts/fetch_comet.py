import json

from twinlens.models.hub import describe_comet
from twinlens.pipeline.running import current_job

with current_job() as job:
    job.write_text("model", json.dumps(describe_comet(job.params.id), indent=2))
