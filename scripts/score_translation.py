from twinlens.pipeline.running import current_job
from twinlens.studies.translation.scoring import score

with current_job() as job:
    rows = job.with_items("outputs")
    job.write("scores", score(rows).assign(**job.names) if len(rows) else rows)
