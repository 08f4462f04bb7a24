from twinlens.datasets.countries import read_cities
from twinlens.pipeline.job import current_job
from twinlens.studies.capitals.scoring import score

with current_job() as job:
    rows = job.read("item_list").merge(job.read("splits")).merge(job.read("outputs"))
    job.write(
        "scores", score(rows, read_cities(job.input.cities)).assign(model=job.wildcards.model)
    )
