logic = plan.studies["logic"]
LOGIC = f"{RESULTS}/logic/seed-{{seed}}"


rule prepare_formulas:
    input:
        unpack(lambda wildcards: logic.formulas()),
    output:
        examples=f"{RESULTS}/logic/training.parquet",
    log:
        plan.log("prepare_formulas"),
    conda:
        plan.env("analysis")
    resources:
        **plan.analysis_resources(4),
    params:
        code=plan.code("prepare_formulas"),
        formulas=settings.logic.pick("formulas", "longest", "size_decay"),
        seed=settings.seed,
    script:
        "../../scripts/prepare_formulas.py"


rule sample_formulas:
    input:
        unpack(lambda wildcards: logic.formulas() | logic.templates()),
    output:
        item_list=f"{RESULTS}/logic/items.parquet",
    log:
        plan.log("sample_formulas"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        code=plan.code("sample_formulas"),
        evaluation=settings.logic.evaluation,
        longest=settings.logic.longest,
        seed=settings.seed,
    script:
        "../../scripts/sample_formulas.py"


rule train_logic:
    input:
        examples=rules.prepare_formulas.output.examples,
    output:
        model=directory(f"{LOGIC}/model"),
        checkpoints=directory(f"{LOGIC}/checkpoints"),
        curve=f"{LOGIC}/curve.parquet",
    log:
        plan.log("train_logic/{seed}"),
    benchmark:
        plan.benchmark("train_logic/{seed}")
    conda:
        plan.env("model")
    threads: 1  # a model this small gains little from more, and seeds run side by side
    resources:
        **plan.model_resources(billions=0.002, hours=12),
    params:
        code=plan.code("train_logic"),
        recipe=settings.logic.training.model_dump(),
        device=settings.device,
    script:
        "../../scripts/train_logic.py"


rule decode_logic:
    input:
        item_list=rules.sample_formulas.output.item_list,
        model=rules.train_logic.output.model,
        checkpoints=rules.train_logic.output.checkpoints,
    output:
        outputs=f"{LOGIC}/outputs.parquet",
        noise=f"{LOGIC}/noise_outputs.parquet",
        history=f"{LOGIC}/checkpoint_outputs.parquet",
    log:
        plan.log("decode_logic/{seed}"),
    benchmark:
        plan.benchmark("decode_logic/{seed}")
    conda:
        plan.env("model")
    threads: settings.threads
    resources:
        **plan.model_resources(billions=0.002),
    params:
        code=plan.code("decode_logic"),
        num_beams=settings.logic.num_beams,
        checkpoint_evaluation=settings.logic.checkpoint_evaluation,
        device=settings.device,
    script:
        "../../scripts/decode_logic.py"


rule score_logic:
    input:
        item_list=rules.sample_formulas.output.item_list,
        outputs=rules.decode_logic.output.outputs,
        noise=rules.decode_logic.output.noise,
        history=rules.decode_logic.output.history,
    output:
        scores=f"{LOGIC}/scores.parquet",
        noise=f"{LOGIC}/noise.parquet",
        history=f"{LOGIC}/history.parquet",
    log:
        plan.log("score_logic/{seed}"),
    conda:
        plan.env("analysis")
    resources:
        **plan.analysis_resources(4),
    params:
        code=plan.code("score_logic"),
    script:
        "../../scripts/score_logic.py"


rule summarise_logic:
    input:
        scores=expand(rules.score_logic.output.scores, seed=settings.logic.seeds),
        noise=expand(rules.score_logic.output.noise, seed=settings.logic.seeds),
        history=expand(rules.score_logic.output.history, seed=settings.logic.seeds),
        curves=expand(rules.train_logic.output.curve, seed=settings.logic.seeds),
    output:
        **plan.tables(
            "logic",
            "accuracy",
            "outcomes",
            "groups",
            "changes",
            "locality",
            "noise",
            "history",
            "curve",
        ),
    log:
        plan.log("summarise_logic"),
    conda:
        plan.env("analysis")
    resources:
        **plan.analysis_resources(12),
    params:
        **summary_params("logic"),
    script:
        "../../scripts/summarise.py"
