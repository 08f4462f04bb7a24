from twinlens.datasets.countries import read_cities
from twinlens.pipeline.running import current_job
from twinlens.studies.capitals.items import score

with current_job() as job:
    items = job.read("item_list").merge(job.read("splits"), on="item", validate="one_to_one")
    rows = items.merge(job.read("outputs"), on="item", validate="one_to_many")
    scores = score(rows, read_cities(job.input.cities))
    job.write("scores", scores.assign(model=job.wildcards.model))
