import pandas as pd

from twinlens.pipeline.running import current_job
from twinlens.studies.fitting import unseen
from twinlens.studies.translation.items import read_pairs, sample_sentences, spare_sentences

with current_job() as job:
    files, params = dict(job.input.items()), job.params
    known = read_pairs(files, params.direction, params.columns)["source"]
    pool = pd.DataFrame({"source": [*spare_sentences(files, params.direction), *known]})
    pool = unseen(pool, job.read("item_list"), "source")
    job.write("fit_items", sample_sentences(pool, params.direction, params.fit_count, params.seed))
