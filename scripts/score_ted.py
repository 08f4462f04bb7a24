from twinlens.pipeline.running import current_job
from twinlens.studies.translation.reordering import delta_ted

with current_job() as job:
    deltas = delta_ted(job.read("aligned"), *job.params.parsers)
    job.write("ted", deltas.assign(**job.names))
