from twinlens.pipeline.decoding import fit_lens
from twinlens.pipeline.running import current_job

with current_job() as job:
    fit_lens(job, job.read("fit_items")["audio"].tolist(), sublayers=False)
