tasks = plan.studies["tasks"]
TASK = f"{RESULTS}/tasks/{{model}}/{{dataset}}"
TASK_PAIRS = tasks.pairs()


rule read_task:
    input:
        unpack(task_inputs),
    output:
        item_list=f"{RESULTS}/tasks/items/{{dataset}}.parquet",
        fit_items=f"{RESULTS}/tasks/fit_items/{{dataset}}.parquet",
    log:
        plan.log("read_task/{dataset}"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        code=plan.code("read_task"),
        reading=lambda wildcards: tasks.reading(wildcards.dataset),
        group=lambda wildcards: tasks.files[wildcards.dataset].group,
        item_count=settings.tasks.items,
        fit_count=settings.tasks.fit_items if settings.tasks.tuned else 0,
        seed=settings.seed,
    script:
        "../../scripts/read_task.py"


rule fit_task:
    input:
        model=MODEL,
        fit_items=rules.read_task.output.fit_items,
    output:
        **fitted(TASK),
    log:
        plan.log("fit_task/{model}-{dataset}"),
    benchmark:
        plan.benchmark("fit_task/{model}-{dataset}")
    conda:
        plan.env("model")
    threads: settings.threads
    resources:
        **plan.model_resources(),
    params:
        **plan.placement_params(),
        code=plan.code("fit_task"),
        languages=task_settings("source_language"),
        sublayers=settings.tasks.sublayers,
    script:
        "../../scripts/fit_task.py"


rule decode_task:
    input:
        model=MODEL,
        item_list=rules.read_task.output.item_list,
        tuned=if_tuned(rules.fit_task.output.lens),
    output:
        **decoded(TASK),
        ffn=f"{TASK}/{{lens}}ffn-{{shard}}.parquet",
    log:
        plan.log("decode_task/{lens}{model}-{dataset}-{shard}"),
    benchmark:
        plan.benchmark("decode_task/{lens}{model}-{dataset}-{shard}")
    conda:
        plan.env("model")
    threads: settings.threads
    resources:
        **plan.model_resources(),
    params:
        **plan.model_params(),
        code=plan.code("decode_task"),
        decoding=settings.tasks.pick("max_new_tokens", "num_beams", "sublayers"),
        languages=task_settings(
            "language", "task", "source_language", "target_language"
        ),
    script:
        "../../scripts/decode_task.py"


rule score_task:
    input:
        model=MODEL,
        item_list=rules.read_task.output.item_list,
        outputs=shards_of(rules.decode_task.output.outputs, "tasks"),
        ffn=shards_of(rules.decode_task.output.ffn, "tasks"),
    output:
        scores=[f"{TASK}/{{lens}}scores.{form}" for form in ("parquet", "csv")],
        ffn=f"{TASK}/{{lens}}ffn_lens.parquet",
    log:
        plan.log("score_task/{lens}{model}-{dataset}"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        code=plan.code("score_task"),
        scoring=task_settings("metric", "right", "language", "task", "target_language"),
    script:
        "../../scripts/score_task.py"


rule summarise_tasks:
    input:
        scores=task_scores,
        ffn=for_each(rules.score_task.output.ffn, TASK_PAIRS),
        fits=for_each(
            rules.fit_task.output.fit, TASK_PAIRS if settings.tasks.tuned else []
        ),
    output:
        **plan.tables("tasks", "scores", "groups", "differences", "signals", "fits"),
        **plan.depth_tables("tasks"),
    log:
        plan.log("summarise_tasks"),
    conda:
        plan.env("analysis")
    resources:
        **plan.analysis_resources(),
    params:
        **summary_params("tasks"),
        labels=labels_of(TASK, TASK_PAIRS),
    script:
        "../../scripts/summarise.py"
