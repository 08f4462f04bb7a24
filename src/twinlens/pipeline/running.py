"""Running a job: its log, its threads and GPUs, and errors as one message."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from twinlens.errors import TwinlensError, plain_warnings
from twinlens.pipeline.damage import damage_among
from twinlens.pipeline.gpus import take_gpus
from twinlens.pipeline.job import Job

log = logging.getLogger("twinlens")


@contextmanager
def current_job() -> Iterator[Job]:
    """The job that Snakemake started this script for."""
    snakemake = vars(sys.modules["__main__"])["snakemake"]
    logging.basicConfig(filename=snakemake.log[0], filemode="w", format="%(asctime)s %(message)s")
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
    log.info("Running %s with %s on %d threads", snakemake.rule, __file__, snakemake.threads)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(snakemake.threads)
    try:
        take_gpus(snakemake.params.get("device"), snakemake.resources.get("gpu", 0))
        with plain_warnings(said=set()):
            yield Job(snakemake)
    except Exception as error:
        log.exception("Failed")
        if message := _explained(error, snakemake):
            log.error("%s", message)
            sys.exit(f"twinlens: {message}")
        raise
    log.info("Done")


def _explained(error: Exception, snakemake: Any) -> str | None:
    """A damaged file can fail a job in any way, so that is looked for first."""
    files = [*snakemake.input, *filter(None, [getattr(error, "path", None)])]
    damage = damage_among(files, f"results/{snakemake.config['run']}")
    return damage or (str(error) if isinstance(error, TwinlensError | OSError) else None)
