from twinlens.pipeline.decoding import allow_unused_languages, decode_shard
from twinlens.pipeline.running import current_job
from twinlens.studies.translation.items import prompts

with current_job() as job:
    allow_unused_languages()
    items, (source, target) = job.shard(), job.params.direction.split("-")
    texts = prompts(items, job.params.prompt, job.model["model_type"])
    languages = {"source_language": source, "target_language": target}
    decode_shard(job, items.assign(prompt=texts), texts, keep=["prompt"], **languages)
