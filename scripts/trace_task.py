from twinlens import load
from twinlens.pipeline.running import current_job
from twinlens.studies.tasks.lenses import pooled_causes
from twinlens.studies.tasks.shards import CAUSE, shard_of

with current_job() as job:
    params = job.params
    items = shard_of(job.read("item_list"), CAUSE, "1of1", params.max_items)
    model = load(job.model["folder"], **job.loading)
    causes = pooled_causes(model, items.head(params.traced_items), params.chat, **params.languages)
    job.write("causes", causes, lens="pooled_trace")
