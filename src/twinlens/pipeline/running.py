"""Running a job: its log, its threads and GPUs, and errors as one message."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from twinlens.errors import TwinlensError
from twinlens.pipeline.gpus import own_gpus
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
        with own_gpus(snakemake.resources.get("gpu", 0), Path(".snakemake/twinlens/gpus")):
            yield Job(snakemake)
    except (TwinlensError, OSError) as error:
        log.error("%s", error)
        sys.exit(f"twinlens: {error}")
    except BaseException:
        log.exception("Failed")
        raise
    log.info("Done")
