from twinlens.pipeline.decoding import allow_unused_languages, fit_lens
from twinlens.pipeline.running import current_job
from twinlens.studies.translation.items import prompts

with current_job() as job:
    allow_unused_languages()
    texts = prompts(job.read("fit_items"), job.params.prompt, job.model["model_type"])
    fit_lens(job, texts, sublayers=False, source_language=job.params.direction.split("-")[0])
