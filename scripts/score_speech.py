from twinlens.pipeline.job import current_job
from twinlens.studies.speech.scoring import score

with current_job() as job:
    items = job.read("item_list", ["item", "path", "language", "sentence", "translation"])
    scores = score(items.merge(job.read("outputs")), **job.params.thresholds)
    job.write("scores", scores.assign(model=job.wildcards.model))
