"""Jobs as real processes, each taking GPUs from a made-up list."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

# It says which GPUs it sees, and holds them until its input closes.
JOB = """
import os, sys, types
from twinlens.pipeline.gpus import take_gpus
sys.modules["torch"] = types.SimpleNamespace(version=types.SimpleNamespace(cuda="13.0"))
take_gpus(sys.argv[1], int(sys.argv[2]))
print(os.environ.get("CUDA_VISIBLE_DEVICES"), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def start(tmp_path):
    def start(device, count, **environment):
        usual = {"CUDA_VISIBLE_DEVICES": "4,5,6", "TMPDIR": str(tmp_path), "SLURM_JOB_ID": None}
        merged = os.environ | usual | environment
        job = subprocess.Popen(
            [sys.executable, "-c", JOB, device, str(count)],
            env={name: value for name, value in merged.items() if value is not None},
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )
        stack.enter_context(job)
        stack.callback(job.kill)
        return job

    with ExitStack() as stack:
        yield start


def seen_by(job):
    return job.stdout.readline().strip()


@pytest.mark.parametrize("allocation", [None, "77"])
def test_jobs_get_different_gpus_inside_one_allocation_too(start, allocation):
    first = start("cuda", 2, SLURM_JOB_ID=allocation)
    assert seen_by(first) == "4,5"
    assert seen_by(start("cuda", 1, SLURM_JOB_ID=allocation)) == "6"
    waiting = start("cuda", 1, SLURM_JOB_ID=allocation)
    first.kill()
    assert seen_by(waiting) in ("4", "5")


def test_each_slurm_job_has_its_own_gpu_zero(start):
    jobs = [start("cuda", 1, SLURM_JOB_ID=job, CUDA_VISIBLE_DEVICES="0") for job in "12"]
    assert list(map(seen_by, jobs)) == ["0", "0"]


def test_auto_locks_what_it_may_use(start):
    first = start("auto", 0)
    assert seen_by(first) == "4,5,6"
    second = start("cuda", 1)
    with pytest.raises(subprocess.TimeoutExpired):
        second.communicate(timeout=1)
    first.kill()
    assert second.wait() == 0


def test_auto_leaves_alone_the_gpus_that_slurm_did_not_give(start, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    node = {"PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": None}
    assert seen_by(start("auto", 0, SLURM_JOB_ID="1", **node)) == ""


def test_more_gpus_than_there_are_is_refused(start):
    assert "needs 4 GPU(s), and 3 are visible" in start("cuda", 4).communicate()[1]
