import pandas as pd

from twinlens.lenses.ffn.parts.families import family_of
from twinlens.models.loading import Placement, opened
from twinlens.pipeline.running import current_job
from twinlens.studies.ffn.ablation import ablate
from twinlens.studies.ffn.variants import LENS

with (
    current_job() as job,
    opened(job.model["folder"], family_of, Placement(**job.placement)) as pair,
):
    layers, harm = (
        job.read("layers", ["item", "layer", "units", "unit_contributions"]),
        pd.DataFrame(),
    )
    if len(layers):
        stages, items = job.read("stages"), job.read("judged").query("correct")
        staged = layers.merge(
            stages[stages["reading"] == LENS], on=["item", "layer"], validate="one_to_one"
        )
        harm = ablate(*pair, items, staged, job.params.k, job.params.seed, job.config["memory_gb"])
    job.write("ablation", harm)
