from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

if Path("config/config.yaml").exists():

    configfile: "config/config.yaml"


report: "workflow/report/workflow.rst"


include: "workflow/rules/common.smk"
include: "workflow/rules/fetch.smk"


for study in STUDIES:

    include: f"workflow/rules/{study}.smk"


include: "workflow/rules/figures.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/doctor.smk"


rule all:
    default_target: True
    input:
        rules.build_report.output,
