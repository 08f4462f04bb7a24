from twinlens.pipeline.job import current_job
from twinlens.studies.translation.scoring import score

with current_job() as job:
    rows = job.read("item_list").merge(job.read("outputs"))
    job.write("scores", score(rows).assign(**dict(job.wildcards.items())))
