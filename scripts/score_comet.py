from pathlib import Path

from twinlens.metrics.comet import comet_scores
from twinlens.pipeline.running import current_job

with current_job() as job:
    rows = job.outputs_with_items()
    scores = comet_scores(rows, Path(job.model["folder"]))
    job.write("comet", scores.assign(**dict(job.wildcards.items())))
