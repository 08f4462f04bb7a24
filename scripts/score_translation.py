from twinlens.pipeline.running import current_job
from twinlens.studies.translation.scoring import score

with current_job() as job:
    rows = job.outputs_with_items()
    job.write("scores", score(rows).assign(**dict(job.wildcards.items())))
