from pkgutil import resolve_name

from twinlens.pipeline.running import current_job
from twinlens.views.saving import save_figures

with current_job() as job:
    draw = resolve_name(f"twinlens.studies.{job.params.study}.figures.draw")
    save_figures(draw, job.read_all(), job.output[0], **job.params.style)
