from twinlens import load
from twinlens.pipeline.decoding import decode_shard, has_encoder
from twinlens.pipeline.running import current_job
from twinlens.studies.tasks.lenses import decoder_options, lens_inputs, written_answers

with current_job() as job:
    params, items = job.params, job.rows()
    job.write_empty()
    if has_encoder(job):
        decode_shard(job, items, lens_inputs(items), **decoder_options(items, **params.languages))
    elif len(items) and not job.wildcards.lens:
        model = load(job.model["folder"], **job.loading)
        answers = written_answers(model, items, params.chat, params.decoding["max_new_tokens"])
        job.write("outputs", answers, lens="decoder_lens")
