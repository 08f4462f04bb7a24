from twinlens.pipeline.running import current_job
from twinlens.studies.translation.items import read_pairs, sample_sentences

with current_job() as job:
    params = job.params
    pairs = read_pairs(dict(job.input.items()), params.direction, params.columns)
    job.write("item_list", sample_sentences(pairs, params.direction, params.sentences, params.seed))
