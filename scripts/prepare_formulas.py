from twinlens.pipeline.running import current_job
from twinlens.studies.logic.items import training_set

with current_job() as job:
    files = dict(job.input.items())
    job.write("examples", training_set(files, seed=job.params.seed, **job.params.formulas))
