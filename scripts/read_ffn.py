from twinlens.lm.families import family_of
from twinlens.models.loading import Placement, opened
from twinlens.pipeline.running import current_job
from twinlens.studies.ffn.judging import judge
from twinlens.studies.ffn.readings import ITEMS_AT_ONCE, read_layers
from twinlens.tables.storing import read_batches

with (
    current_job() as job,
    opened(job.model["folder"], family_of, Placement(**job.placement)) as (model, tokenizer),
    job.writer("readings") as add_readings,
    job.writer("subspaces") as add_subspaces,
):
    if len(answers := job.read("answers")):
        judged = judge(job.read("item_list"), answers)
        depth = model.config.get_text_config().num_hidden_layers
        batches = read_batches(job.input.layers, ITEMS_AT_ONCE * depth)
        options = job.params.lens | {"seed": job.params.seed}
        for readings, subspaces in read_layers(model, tokenizer, batches, judged, **options):
            add_readings(readings)
            add_subspaces(subspaces)
