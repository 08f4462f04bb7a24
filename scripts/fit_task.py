from twinlens.pipeline.decoding import fit_lens
from twinlens.pipeline.running import current_job
from twinlens.studies.tasks.lenses import lens_inputs

with current_job() as job:
    fit_lens(
        job,
        lens_inputs(job.rows()),
        sublayers=job.params.sublayers,
        **job.params.languages,
    )
