from twinlens.pipeline.job import current_job
from twinlens.studies.ffn.summary import summarise
from twinlens.studies.ffn.tables import read_results

with current_job() as job:
    runs = {pair: read_results(job.input, *pair) for pair in map(tuple, job.params.pairs)}
    job.write_all(summarise(runs, job.params.tuning_items, job.params.seed, job.params.examples))
