from twinlens.metrics.alignment import align
from twinlens.pipeline.running import current_job
from twinlens.studies.translation.corpus import pairs_to_align

with current_job() as job:
    rows = pairs_to_align(job.read("scores"), job.params.min_bleu)
    pairs = [
        (row.source, text) for row in rows.itertuples() for text in (row.output, row.reference)
    ]
    links = align(job.model["folder"], pairs, job.params.device)
    job.write("aligned", rows.assign(output_links=links[::2], reference_links=links[1::2]))
