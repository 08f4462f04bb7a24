rule record_provenance:
    input:
        data=DATA_FILES,
        models=expand(MODEL, model=plan.models_in_use()),
        tables=[
            f"{RESULTS}/{study}/tables/claims.parquet" for study in settings.studies
        ],
    output:
        provenance=f"{RESULTS}/provenance.json",
    log:
        plan.log("record_provenance"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        code=plan.code("record_provenance"),
        config=plan.resolved_config(),
        datasets=plan.credits(),
    script:
        "../../scripts/record_provenance.py"


rule build_report:
    input:
        provenance=rules.record_provenance.output.provenance,
        figures=[f"{RESULTS}/{study}/figures" for study in settings.studies],
        tables=[
            file for study in settings.studies for file in tables_of(study).values()
        ],
    output:
        page=report(
            f"{RESULTS}/report.html", caption="../report/report.rst", category="report"
        ),
        claims=f"{RESULTS}/claims.csv",
    log:
        plan.log("build_report"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        code=plan.code("build_report"),
        claims=plan.claims(),
    script:
        "../../scripts/build_report.py"
