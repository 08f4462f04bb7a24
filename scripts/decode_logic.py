from pathlib import Path

from twinlens import load
from twinlens.pipeline.running import current_job
from twinlens.studies.logic.decoding import decode, decode_checkpoints, decode_noise

with current_job() as job:
    model, beams = load(job.input.model, job.params.device), job.params.num_beams
    items = job.read("item_list")
    short = items[items["dataset"] == "short"].head(job.params.checkpoint_evaluation)
    job.write("outputs", decode(model, items, beams))
    job.write("noise", decode_noise(model, beams, int(job.wildcards.seed)))
    job.write("history", decode_checkpoints(model, short, beams, Path(job.input.checkpoints)))
