from twinlens.pipeline.running import current_job
from twinlens.studies.speech.items import read_clips, sample_clips

with current_job() as job:
    language, params = job.wildcards.dataset, job.params
    clips = read_clips(dict(job.input.items()), language, params.clips, **params.source)
    sample, left_out = sample_clips(clips, language, params.clips, params.source["seed"])
    job.write("item_list", sample, left_out=left_out)
