from twinlens.datasets.speech import read_common_voice, read_hub_copy, read_manifest
from twinlens.pipeline.running import current_job
from twinlens.studies.speech.items import sample_clips

with current_job() as job:
    language, params = job.wildcards.dataset, job.params
    if manifest := job.input.get("manifest"):
        clips = read_manifest(manifest, language)
    elif validated := job.input.get("validated"):
        clips = read_common_voice(validated, job.input.covost, params.split)
    else:
        clips = read_hub_copy(params.origin, language, params.split, params.clips, params.seed)
    job.write("item_list", sample_clips(clips, language, params.clips, params.seed))
