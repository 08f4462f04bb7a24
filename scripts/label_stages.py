from twinlens.pipeline.running import current_job
from twinlens.studies.ffn.judging import judge
from twinlens.studies.ffn.labelling import label_stages, lens_table

with current_job() as job:
    items, readings = judge(job.read("item_list"), job.read("answers")), job.read("readings")
    layers = job.read(
        "layers", ["item", "layer", "attention", "contribution", "centred_contribution"]
    )
    rule = job.params.rule | {"seed": job.params.seed}
    job.write("judged", items)
    job.write("lens", lens_table(items, layers, readings, job.params.reading), lens="ffn_lens")
    job.write("stages", label_stages(items, layers, readings, job.read("lexicon"), **rule))
