import pandas as pd

from twinlens.lm.families import family_of
from twinlens.models.loading import Placement, opened
from twinlens.pipeline.running import current_job
from twinlens.studies.ffn.comparison import compare_readings, compared_items
from twinlens.studies.ffn.judging import judge
from twinlens.tables.storing import read_batches

ROWS_AT_ONCE = 1024

with current_job() as job:
    judged = judge(job.read("item_list"), job.read("answers"))
    ring = compared_items(judged, job.params.compared_items, job.params.seed)
    measured = pd.DataFrame()
    if len(ring):
        batches = (rows for path in job.input.layers for rows in read_batches(path, ROWS_AT_ONCE))
        layers = pd.concat(rows[rows["item"].isin(ring["item"])] for rows in batches)
        options = job.params.lens | {"seed": job.params.seed, "memory_gb": job.config["memory_gb"]}
        with opened(job.model["folder"], family_of, Placement(**job.placement)) as pair:
            measured = compare_readings(*pair, ring, layers, **options)
    job.write("faithfulness", measured)
