from twinlens.pipeline.running import current_job
from twinlens.studies.tasks.scoring import score
from twinlens.studies.tasks.shards import ANSWER, with_items

with current_job() as job:
    job.write_empty()
    items = job.read("item_list").iloc[: job.params.max_items]
    outputs, weighed, ffn = (job.read(name) for name in ("outputs", "weighed", "ffn"))
    if len(outputs):
        scores = score(items, outputs, weighed, **job.params.scoring)
        job.write("scores", scores.assign(**job.names), **job.description_of("outputs"))
    if len(ffn):
        for name, given, rows in (("logits", "weighed", weighed), ("ffn", "ffn", ffn)):
            rows = with_items(items, rows, ANSWER).assign(**job.names)
            job.write(name, rows, **job.description_of(given))
