from twinlens.pipeline.running import current_job
from twinlens.studies.logic.items import score
from twinlens.text.formulas import parse_assignment

with current_job() as job:
    items, noise, seed = job.read("item_list"), job.read("noise"), int(job.wildcards.seed)
    history = job.read("history")
    tracked = items[items["item"].isin(history["item"])]
    job.write("scores", score(items, job.read("outputs")).assign(seed=seed))
    by_step = score(tracked, history)[["step", "item", "layer", "correct"]]
    job.write("history", by_step.assign(seed=seed))
    well_formed = noise["output"].map(parse_assignment).notna()
    job.write("noise", noise.assign(well_formed=well_formed, seed=seed))
