from twinlens.pipeline.running import current_job

with current_job() as job:
    job.write("comet", job.read("shards"))
