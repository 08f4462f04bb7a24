from twinlens.pipeline.running import current_job
from twinlens.studies.logic.items import evaluation_sets

with current_job() as job:
    files, params = dict(job.input.items()), job.params
    job.write("item_list", evaluation_sets(files, params.evaluation, params.longest, params.seed))
