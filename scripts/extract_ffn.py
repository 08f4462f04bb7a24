from twinlens.lm.model import language_model
from twinlens.pipeline.running import current_job
from twinlens.studies.ffn.extraction import extract

with (
    current_job() as job,
    language_model(job.model["folder"], **job.loading) as lm,
    job.writer("answers") as add_answers,
    job.writer("layers") as add_layers,
):
    limits = job.params.stored_units, job.params.max_new_tokens
    for answers, layers in extract(lm, job.shard(), *limits):
        add_answers(answers)
        add_layers(layers)
