import json

from twinlens.models.hub import describe_model
from twinlens.pipeline.running import current_job

with current_job() as job:
    about = describe_model(**job.params.source, allow_pickle=job.config["allow_pickle"])
    job.write_text("model", json.dumps(about, indent=2))
