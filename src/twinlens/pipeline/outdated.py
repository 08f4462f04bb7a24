"""Keeping a failed run's older results from passing for new ones."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

LONG_AGO = (1, 1)  # seconds since 1970


def mark_outdated(unfinished_jobs: Iterable[Any]) -> None:
    """Backdate what was made from a file that is now gone, so that the next run remakes both.

    Snakemake deletes a failed job's outputs, and forgets why the job had to run. If an earlier run
    has left all that follows it, the next would find nothing to be done.
    """
    for job in unfinished_jobs:
        if all(Path(file).exists() for file in job.input):
            continue
        for file in map(Path, job.output):
            if file.exists():
                os.utime(file, LONG_AGO)
