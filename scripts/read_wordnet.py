from twinlens.datasets.wordnet import read_irregular_forms, read_senses
from twinlens.pipeline.running import current_job

with current_job() as job:
    job.write("senses", read_senses(job.input.wordnet))
    job.write("irregular", read_irregular_forms(job.input.wordnet))
