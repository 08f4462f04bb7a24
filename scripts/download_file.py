from pathlib import Path

from twinlens.datasets.download import download
from twinlens.pipeline.running import current_job

with current_job() as job:
    url, sha256 = job.params.source
    download(url, Path(job.output[0]), sha256)
