from pkgutil import resolve_name

from twinlens.pipeline.running import current_job

with current_job() as job:
    summarise = resolve_name(f"twinlens.studies.{job.params.study}.summary.summarise")
    job.write_all(summarise(**job.read_all(), **job.params.options))
