import json

from twinlens.pipeline.doctor.device import check_device
from twinlens.pipeline.running import current_job

with current_job() as job:
    findings = check_device(job.params.device, job.config["gpu_memory_gb"])
    job.write_text("findings", json.dumps(list(findings)))
