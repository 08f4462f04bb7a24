from twinlens.pipeline.running import current_job
from twinlens.studies.speech.scoring import score

with current_job() as job:
    rows = job.outputs_with_items(["item", "path", "language", "sentence", "translation"])
    scores = score(rows, **job.params.thresholds)
    job.write("scores", scores.assign(model=job.wildcards.model))
