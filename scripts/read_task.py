from twinlens.pipeline.running import current_job
from twinlens.studies.tasks.items import read_inputs, split_items, task_items
from twinlens.tables.audio import check_clip

with current_job() as job:
    params, fit = job.params, job.input.get("fit")
    for clip in job.input.clips:
        check_clip(clip, clip)
    items = task_items(job.input.own, params.group, **params.reading)
    pool = read_inputs(fit, **params.reading) if fit else None
    tested, unlabelled = split_items(items, pool, params.item_count, params.fit_count, params.seed)
    job.write("item_list", tested)
    job.write("fit_items", unlabelled)
