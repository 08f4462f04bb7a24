from pathlib import Path

from twinlens.metrics.comet import comet_scores
from twinlens.pipeline.job import current_job

with current_job() as job:
    rows = job.read("item_list").merge(job.read("outputs"))
    scores = comet_scores(rows, Path(job.model["folder"]))
    job.write("comet", scores.assign(**dict(job.wildcards.items())))
