from pathlib import Path

from twinlens.decoder.families import family_of
from twinlens.models.loading import Placement, opened
from twinlens.pipeline.running import current_job
from twinlens.studies.logic.decoding import decode, decode_checkpoints, decode_noise

with current_job() as job, opened(job.input.model, family_of, Placement(job.params.device)) as pair:
    items = job.read("item_list")
    short = items[items["dataset"] == "short"].head(job.params.checkpoint_evaluation)
    job.write("outputs", decode(*pair, items))
    job.write("noise", decode_noise(*pair, int(job.wildcards.seed)))
    job.write("history", decode_checkpoints(*pair, short, Path(job.input.checkpoints)))
