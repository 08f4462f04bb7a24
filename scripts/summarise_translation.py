from twinlens.pipeline.job import current_job
from twinlens.studies.translation.summary import summarise

with current_job() as job:
    scores, params = job.read("scores"), job.params
    for name in ("comet", "ted"):
        if len(optional := job.read(name)):
            scores = scores.merge(optional, how="left")
    job.write_all(summarise(scores, params.low_resource, params.enabled, params.examples))
