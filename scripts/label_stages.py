from twinlens.pipeline.running import current_job
from twinlens.studies.ffn.judging import judge
from twinlens.studies.ffn.labelling import ADDED, label_stages, lens_table

with current_job() as job:
    items, readings = judge(job.read("item_list"), job.read("answers")), job.read("readings")
    layers, rule = job.read("layers", ADDED), job.params.rule | {"seed": job.params.seed}
    shown = lens_table(items, layers, readings, [job.params.reading])
    job.write("judged", items)
    job.write("lens", shown.assign(made_by="ffn_lens"), lens="ffn_lens")
    job.write("stages", label_stages(items, layers, readings, job.read("lexicon"), **rule))
