from twinlens.pipeline.running import current_job
from twinlens.studies.tasks.scoring import score

with current_job() as job:
    job.write_empty()
    if len(rows := job.with_items("outputs")):
        job.write("scores", score(rows, **job.params.scoring), **job.description_of("outputs"))
    if len(rows := job.with_items("ffn")):
        job.write("ffn", rows, **job.description_of("ffn"))
