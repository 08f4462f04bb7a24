from twinlens.datasets.muse import read_muse
from twinlens.datasets.wordnet import read_foreign_senses
from twinlens.pipeline.running import current_job
from twinlens.studies.ffn.items import muse_entries, own_entries, prompted_items

with current_job() as job:
    task, language = job.params.word_set["task"], job.params.word_set["language"]
    if own := job.input.get("own"):
        entries = own_entries(own, task, job.params.columns)
    else:
        foreign = read_foreign_senses(job.input.multilingual, language)
        muse = read_muse(job.input.muse)
        entries = muse_entries(muse, job.read("senses"), foreign, task, job.params.vocabulary)
    options = job.params.sampling | job.params.wording
    items = prompted_items(entries, task, language, seed=job.params.seed, **options)
    job.write("item_list", items)
