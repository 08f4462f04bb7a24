from twinlens.datasets.flores import read_flores
from twinlens.io.inputs import read_columns
from twinlens.pipeline.running import current_job
from twinlens.studies.translation.items import sample_sentences

with current_job() as job:
    direction = job.params.direction
    if own := job.input.get("own"):
        pairs = read_columns(own, ["source", "reference|target"])
    else:
        pairs = read_flores(job.input.flores, direction.split("-"))
    job.write(
        "item_list", sample_sentences(pairs, direction, job.params.sentences, job.params.seed)
    )
