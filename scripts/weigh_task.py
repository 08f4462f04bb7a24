from twinlens import load
from twinlens.pipeline.decoding import decode_shard, has_encoder
from twinlens.pipeline.running import current_job
from twinlens.studies.tasks.lenses import decoder_options, followed_answers, lens_inputs

with current_job() as job:
    params, items = job.params, job.rows()
    job.write_empty()
    if has_encoder(job):
        decode_shard(job, items, lens_inputs(items), **decoder_options(items, **params.languages))
    elif len(items) and not job.wildcards.lens:
        model = load(job.model["folder"], **job.loading)
        for name, table in followed_answers(model, items, params.chat).items():
            job.write(name, table, lens=table["made_by"].iloc[0])
