import pandas as pd

from twinlens.lm.families import family_of
from twinlens.models.loading import Placement, opened
from twinlens.pipeline.running import current_job
from twinlens.studies.ffn.ablation import ablate
from twinlens.studies.ffn.variants import LENS

with (
    current_job() as job,
    opened(job.model["folder"], family_of, Placement(**job.placement)) as pair,
):
    layers = job.read("layers", ["item", "layer", "units", "unit_contributions"])
    harm = pd.DataFrame()
    if len(layers):
        items, stages = job.read("judged").query("correct"), job.read("stages")
        stages = stages[stages["reading"] == LENS]
        staged = layers.merge(stages, on=["item", "layer"], validate="one_to_one")
        harm = ablate(*pair, items, staged, job.params.k, job.params.seed, job.config["memory_gb"])
    job.write("ablation", harm)
