from twinlens.pipeline.running import current_job
from twinlens.studies.tasks.items import read_task
from twinlens.tables.audio import check_clip

with current_job() as job:
    for clip in job.input.clips:
        check_clip(clip, clip)
    tested, _ = read_task(job.input.own, fit=job.input.get("fit"), **job.params.reading)
    job.write("item_list", tested)
