capitals = plan.studies["capitals"]


rule ask_capitals:
    input:
        countries=lambda wildcards: capitals.countries(),
    output:
        item_list=f"{RESULTS}/capitals/items.parquet",
    log:
        plan.log("ask_capitals"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        code=plan.code("ask_capitals"),
        prompt=lambda wildcards: settings.capitals.prompt,
    script:
        "../../scripts/ask_capitals.py"


rule decode_capitals:
    input:
        model=MODEL,
        item_list=rules.ask_capitals.output.item_list,
    output:
        **decoded(f"{RESULTS}/capitals/{{model}}", lens=""),
        splits=f"{RESULTS}/capitals/{{model}}/splits-{{shard}}.parquet",
    log:
        plan.log("decode_capitals/{model}-{shard}"),
    benchmark:
        plan.benchmark("decode_capitals/{model}-{shard}")
    conda:
        plan.env("model")
    threads: settings.threads
    resources:
        **plan.model_resources(),
    params:
        **plan.model_params(),
        code=plan.code("decode_capitals"),
        decoding=settings.capitals.pick("max_new_tokens", "num_beams"),
    script:
        "../../scripts/decode_capitals.py"


rule score_capitals:
    input:
        item_list=rules.ask_capitals.output.item_list,
        cities=capitals.cities(),
        outputs=shards_of(rules.decode_capitals.output.outputs, "capitals"),
        splits=shards_of(rules.decode_capitals.output.splits, "capitals"),
    output:
        scores=f"{RESULTS}/capitals/{{model}}/scores.parquet",
    log:
        plan.log("score_capitals/{model}"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        code=plan.code("score_capitals"),
    script:
        "../../scripts/score_capitals.py"


rule summarise_capitals:
    input:
        scores=expand(
            rules.score_capitals.output.scores, model=settings.capitals.models
        ),
    output:
        **plan.tables("capitals", "accuracy", "responses", "splits"),
        **plan.depth_tables("capitals"),
    log:
        plan.log("summarise_capitals"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        **summary_params("capitals"),
    script:
        "../../scripts/summarise.py"
