from importlib import import_module

from twinlens.pipeline.running import current_job
from twinlens.views.saving import save_figures

with current_job() as job:
    figures = import_module(f"twinlens.studies.{job.params.study}.figures")
    save_figures(figures.draw, job.read_all(), job.output[0], **job.params.style)
