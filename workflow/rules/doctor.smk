# `twinlens doctor` asks for these in a folder of its own, and prints what they hold.
rule check_setup:
    output:
        findings="{folder}/doctor-setup.json",
    log:
        "{folder}/doctor-setup.log",
    localrule: True
    run:
        from twinlens.pipeline.doctor.setup import write_findings

        write_findings(plan, output.findings, **internals.where_jobs_run(workflow))


rule check_device:
    output:
        findings="{folder}/doctor-device.json",
    log:
        "{folder}/doctor-device.log",
    conda:
        plan.env("model")
    resources:
        **plan.model_resources(billions=0.001, hours=0.25),
    params:
        device=settings.device,
    script:
        "../../scripts/check_device.py"
