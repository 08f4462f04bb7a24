from twinlens.datasets.lexicon import build_lexicon
from twinlens.pipeline.running import current_job

with current_job() as job:
    dictionaries = dict(zip(job.params.languages, job.input.muse, strict=True))
    english = job.read("senses"), job.read("irregular")
    job.write("lexicon", build_lexicon(*english, job.input.multilingual, dictionaries))
