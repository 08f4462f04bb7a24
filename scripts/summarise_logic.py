from twinlens.pipeline.job import current_job
from twinlens.studies.logic.summary import summarise

with current_job() as job:
    job.write_all(summarise(**job.read_all(), examples=job.params.examples))
