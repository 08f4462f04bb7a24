rule download_file:
    output:
        plan.sources.downloads / "{folder}" / "{name}",
    log:
        plan.sources.downloads / "logs" / "{folder}-{name}.log",
    wildcard_constraints:
        folder=r"\w+-[0-9a-f]{8}",
        name=r"[\w.-]+",
    priority: 10
    localrule: True
    conda:
        plan.env("analysis")
    params:
        source=lambda wildcards, output: plan.sources.pending[Path(output[0])],
    script:
        "../../scripts/download_file.py"


rule fetch_model:
    output:
        model=MODEL,
    log:
        plan.log("fetch_model/{model}"),
    priority: 10
    localrule: True
    conda:
        plan.env("analysis")
    params:
        source=plan.model_source,
    script:
        "../../scripts/fetch_model.py"


rule fetch_comet:
    output:
        model=f"{RESULTS}/translation/comet.json",
    log:
        plan.log("fetch_comet"),
    priority: 10
    localrule: True
    conda:
        plan.env("analysis")
    params:
        id=settings.translation.comet_model,
    script:
        "../../scripts/fetch_comet.py"


# Asking for this makes Snakemake build the environment, which the job then tries.
rule build_environment:
    output:
        f"{RESULTS}/environments/{{name}}.txt",
    log:
        plan.log("build_environment/{name}"),
    localrule: True
    conda:
        lambda wildcards: plan.env(wildcards.name)
    shell:
        "python --version >{output:q} 2>{log:q}"


rule fetch:
    """All that needs a network. After it, compute nodes need none."""
    input:
        DATA_FILES,
        expand(MODEL, model=plan.models_in_use()),
        expand(rules.build_environment.output, name=plan.environments_in_use()),
        rules.fetch_comet.output if "comet" in plan.environments_in_use() else [],
        [
            f"{RESULTS}/{file}"
            for study in plan.chosen
            for file in study.remote_samples()
        ],
