from twinlens.pipeline.job import current_job
from twinlens.studies.capitals.summary import summarise

with current_job() as job:
    job.write_all(summarise(job.read("scores"), job.params.examples))
