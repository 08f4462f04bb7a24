"""What the workflow takes from Snakemake's own objects is there, and may go without harm."""

import subprocess
import sys

from world import ROOT

from twinlens.pipeline import internals

SNAKEFILE = """
from twinlens.pipeline import internals

print("folder", internals.folder_of_rules(workflow).name, internals.keeps_own_output(workflow))

onstart:
    assert workflow.scheduler.job_rate_limiter
    internals.spare_the_scheduler(workflow)
    limiter = workflow.scheduler.job_rate_limiter
    print("found", internals.rules_to_run(workflow), internals.uses_conda(workflow), limiter)

rule touch:
    output: touch("done")
"""


def test_this_release_of_snakemake_has_them(tmp_path):
    (tmp_path / "Snakefile").write_text(SNAKEFILE)
    command = [sys.executable, "-m", "snakemake", "--cores", "1"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert f"folder {tmp_path.name} False" in printed
    assert "found {'touch'} False None" in printed


def test_each_has_a_plain_path():
    bare = object()
    internals.spare_the_scheduler(bare)
    assert internals.folder_of_rules(bare) == ROOT / "workflow/rules"
    assert internals.rules_to_run(bare) == set()
    assert internals.uses_conda(bare)
    assert internals.keeps_own_output(bare)
