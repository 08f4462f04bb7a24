import shutil
from pathlib import Path

from twinlens.models.devices import choose_device
from twinlens.models.logic_transformer import build_tokenizer
from twinlens.pipeline.running import current_job
from twinlens.studies.logic.training import Recipe, copy_weights, resume_folder, train

with current_job() as job:
    examples, recipe, trained = job.read("examples"), job.params.recipe, Path(job.output.model)
    # Snakemake clears a job's outputs when it starts, so work in progress lives beside them.
    unfinished = resume_folder(trained.with_name("unfinished"), examples, recipe, job.params.code)
    device = choose_device(job.params.device)
    model, curve = train(examples, Recipe(**recipe), int(job.wildcards.seed), unfinished, device)
    model.save_pretrained(trained)
    build_tokenizer().save_pretrained(trained)
    copy_weights(unfinished, Path(job.output.checkpoints))
    job.write("curve", curve.assign(seed=int(job.wildcards.seed)))
    shutil.rmtree(unfinished.parent)
