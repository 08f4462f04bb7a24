from twinlens.pipeline.running import current_job
from twinlens.studies.fitting import unseen
from twinlens.studies.speech.items import read_clips, sample_clips

with current_job() as job:
    language, params, tested = job.wildcards.dataset, job.params, job.read("item_list")
    count = params.fit_count + len(tested)
    clips = read_clips(dict(job.input.items()), language, count, **params.source)
    pool, _ = sample_clips(clips, language, count, params.source["seed"])
    job.write("fit_items", unseen(pool, tested, "audio").head(params.fit_count))
