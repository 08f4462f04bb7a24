from twinlens.models.loading import load
from twinlens.pipeline.decoding import decode_shard, has_encoder
from twinlens.pipeline.running import current_job
from twinlens.studies.tasks.first_tokens import follow_first_tokens
from twinlens.studies.tasks.lenses import decoder_options, lens_inputs

with current_job() as job:
    items = job.shard()
    job.write_empty()
    if has_encoder(job):
        options = decoder_options(items, **job.params.languages)
        decode_shard(job, items, lens_inputs(items), **options)
    elif len(items) and not job.wildcards.lens:
        pair = load(job.model["folder"], **job.placement)
        for name, table in follow_first_tokens(pair, items, job.config["memory_gb"]).items():
            job.write(name, table, lens=table.attrs["lens"])
