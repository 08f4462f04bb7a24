from twinlens.decoder.speech import TASKS
from twinlens.pipeline.decoding import decode_shard
from twinlens.pipeline.running import current_job

with current_job() as job:
    items = job.shard()
    decode_shard(job, items, items["audio"].tolist(), language=job.wildcards.dataset, task=TASKS)
