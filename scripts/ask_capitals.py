from twinlens.datasets.countries import read_countries
from twinlens.pipeline.running import current_job
from twinlens.studies.capitals.items import questions

with current_job() as job:
    job.write("item_list", questions(read_countries(job.input.countries), job.params.prompt))
