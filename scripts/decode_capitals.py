from transformers import AutoTokenizer

from twinlens.pipeline.decoding import decode_shard
from twinlens.pipeline.running import current_job

with current_job() as job:
    items = job.shard()
    decode_shard(job, items, items["prompt"].tolist())
    tokenizer = AutoTokenizer.from_pretrained(job.model["folder"], trust_remote_code=False)
    counts = [len(tokenizer.tokenize(name)) for name in items["name"]]
    job.write("splits", items[["item"]].assign(name_tokens=counts))
