from twinlens.lm.families import family_of
from twinlens.models.loading import Placement, opened
from twinlens.pipeline.running import current_job
from twinlens.studies.ffn.extraction import extract

with (
    current_job() as job,
    opened(job.model["folder"], family_of, Placement(**job.placement)) as pair,
    job.writer("answers") as add_answers,
    job.writer("layers") as add_layers,
):
    limits = job.params.stored_units, job.params.max_new_tokens, job.config["memory_gb"]
    for answers, layers in extract(*pair, job.shard(), *limits):
        add_answers(answers)
        add_layers(layers)
