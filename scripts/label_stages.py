from twinlens.pipeline.running import current_job
from twinlens.studies.ffn.judging import judge
from twinlens.studies.ffn.labelling import label_stages
from twinlens.studies.ffn.variants import LENS

with current_job() as job:
    items, readings = judge(job.read("item_list"), job.read("answers")), job.read("readings")
    layers = job.read(
        "layers", ["item", "layer", "attention", "contribution", "centred_contribution"]
    )
    rule = job.params.min_votes, job.params.seed
    tokens = readings[readings["reading"] == LENS].drop(columns="reading")
    lens = layers.merge(tokens, on=["item", "layer"], validate="one_to_one")
    job.write("judged", items)
    job.write("lens", lens.sort_values(["item", "layer"]))
    job.write("stages", label_stages(items, layers, readings, job.read("lexicon"), *rule))
