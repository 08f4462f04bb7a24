from importlib import import_module

from twinlens.pipeline.running import current_job

with current_job() as job:
    summary = import_module(f"twinlens.studies.{job.params.study}.summary")
    job.write_all(summary.summarise(**job.read_all(), **job.params.options))
