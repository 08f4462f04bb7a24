from twinlens.pipeline.running import current_job
from twinlens.studies.ffn.labelling import label_compared

with current_job() as job:
    layers = job.read("lens", ["item", "layer", "centred_contribution"])
    tables = job.read("faithfulness"), job.read("judged"), layers, job.read("lexicon")
    job.write("compared", label_compared(*tables, **job.params.rule))
