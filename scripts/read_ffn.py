from twinlens.lm.model import language_model
from twinlens.pipeline.running import current_job
from twinlens.studies.ffn.judging import judge
from twinlens.studies.ffn.readings import ITEMS_AT_ONCE, papers_lens, read_layers
from twinlens.tables.parquet import read_batches

with (
    current_job() as job,
    language_model(job.model["folder"], **job.loading) as lm,
    job.writer("readings") as add_readings,
    job.writer("subspaces") as add_subspaces,
):
    if len(answers := job.read("answers")):
        judged = judge(job.read("item_list"), answers)
        lens = papers_lens(lm.anatomy, **job.params.lens)
        batches = read_batches(job.input.layers, ITEMS_AT_ONCE * len(lm.anatomy.layers))
        for readings, subspaces in read_layers(lm, lens, batches, judged, job.params.seed):
            add_readings(readings)
            add_subspaces(subspaces)
