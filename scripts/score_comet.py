from pathlib import Path

from twinlens.metrics.comet import comet_scores
from twinlens.pipeline.running import current_job

with current_job() as job:
    if len(rows := job.with_items("outputs")):
        rows = comet_scores(rows, Path(job.model["folder"]), on_gpu=job.params.device == "cuda")
    job.write("comet", rows.assign(**job.names))
