"""What a real Snakemake run prints, on a workflow of three small jobs."""

import subprocess
import sys

SNAKEFILE = """
from twinlens.pipeline.progress import show_progress

show_progress("out")

rule build_report:
    input: "out/a.txt", "out/b.txt"
    output: "out/report.html", "out/claims.csv"
    shell: "touch {output[0]}; cp claims.csv {output[1]}"

rule decode:
    output: "out/{model}.txt"
    shell: "test {wildcards.model} != broken; touch {output}"
"""
CLAIMS = """id,verdict,lens
F1,holds,raw
D7,holds,raw
D7,inconclusive,raw
D8,does not hold,raw
D8,holds,tuned
"""


def test_a_run_shows_progress_and_ends_with_the_verdicts(tmp_path):
    (tmp_path / "Snakefile").write_text(SNAKEFILE)
    (tmp_path / "claims.csv").write_text(CLAIMS)

    def run(*arguments):
        command = [sys.executable, "-m", "snakemake", "--cores", "1", *arguments]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(command, cwd=tmp_path, **output).stdout

    printed = run()
    ending = [
        "Of 3 claims, 1 holds, 1 partly holds and 1 does not hold.",
        f"Report: {tmp_path / 'out/report.html'}",
    ]
    assert printed.splitlines()[-2:] == ending
    assert "2 of 3 done  starting build_report" in printed
    assert "starting decode a" in printed
    assert "jobid" not in printed
    [log] = (tmp_path / ".snakemake/log").iterdir()
    assert "rule decode:" in log.read_text()

    assert run().splitlines()[-2:] == ending

    failed = run("out/broken.txt")
    assert "Error in rule decode" in failed
    assert "Report:" not in failed
    assert "Results:" not in failed
