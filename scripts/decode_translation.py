from twinlens.pipeline.decoding import decode_shard
from twinlens.pipeline.running import current_job
from twinlens.studies.translation.items import prompts

with current_job() as job:
    items, (source, target) = job.shard(), job.params.direction.split("-")
    texts = prompts(items, job.params.prompt, job.model["model_type"])
    decode_shard(job, items, texts, source_language=source, target_language=target)
