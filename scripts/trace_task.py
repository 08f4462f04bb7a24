from twinlens import load
from twinlens.pipeline.running import current_job
from twinlens.studies.tasks.lenses import pooled_causes

with current_job() as job:
    params, items = job.params, job.rows()
    model = load(job.model["folder"], **job.loading)
    causes = pooled_causes(model, items.head(params.traced_items), params.chat, **params.languages)
    job.write("causes", causes, lens="pooled_trace")
