from twinlens.pipeline.running import current_job
from twinlens.studies.speech.items import score

with current_job() as job:
    rows = job.with_items("outputs", ["item", "path", "language", "sentence", "translation"])
    scores = score(rows, **job.params.thresholds) if len(rows) else rows
    job.write("scores", scores.assign(model=job.wildcards.model))
