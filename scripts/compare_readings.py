import pandas as pd

from twinlens.lm.model import language_model
from twinlens.pipeline.running import current_job
from twinlens.studies.ffn.comparison import compare_readings, compared_items
from twinlens.studies.ffn.judging import judge
from twinlens.studies.ffn.readings import papers_lens
from twinlens.tables.parquet import read_batches

ROWS_AT_ONCE = 1024

with current_job() as job:
    job.write_empty()
    judged, params = judge(job.read("item_list"), job.read("answers")), job.params
    if len(ring := compared_items(judged, params.compared_items, params.seed)):
        batches = (rows for path in job.input.layers for rows in read_batches(path, ROWS_AT_ONCE))
        layers = pd.concat(rows[rows["item"].isin(ring["item"])] for rows in batches)
        with language_model(job.model["folder"], **job.loading) as lm:
            lens = papers_lens(lm.anatomy, **params.lens)
            measured = compare_readings(lm, lens, ring, layers, params.seed, params.effect_stride)
        job.write("faithfulness", measured)
