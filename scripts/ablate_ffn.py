from twinlens.lm.model import language_model
from twinlens.pipeline.running import current_job
from twinlens.studies.ffn.ablation import ablate, origins
from twinlens.studies.ffn.readings import papers_lens
from twinlens.studies.ffn.variants import LENS

with current_job() as job:
    job.write_empty()
    judged, stages, shard = job.read("judged"), job.read("stages"), job.read("answers")
    items = judged[judged["correct"] & judged["item"].isin(shard.get("item", []))]
    if len(items):
        with language_model(job.model["folder"], **job.loading) as lm:
            lens = papers_lens(lm.anatomy, **job.params.lens)
            given = lm, lens, items, stages[stages["reading"] == LENS], job.params.seed
            job.write_all({"ablation": ablate(*given), "origins": origins(*given)})
