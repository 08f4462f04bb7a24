from twinlens.pipeline.job import current_job
from twinlens.studies.translation.figures import draw
from twinlens.views.saving import save_figures

with current_job() as job:
    save_figures(draw, job.read_all(), job.output[0], **job.params.style)
