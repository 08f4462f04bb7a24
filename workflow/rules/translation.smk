translation = plan.studies["translation"]
TRANSLATION = f"{RESULTS}/translation/{{model}}/{{dataset}}"
TRANSLATION_PAIRS = translation.pairs()


rule sample_sentences:
    input:
        unpack(lambda wildcards: translation.sentences(wildcards.dataset)),
    output:
        item_list=f"{RESULTS}/translation/items/{{dataset}}.parquet",
    log:
        plan.log("sample_sentences/{dataset}"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        code=plan.code("sample_sentences"),
        direction=lambda wildcards: translation.directions[wildcards.dataset],
        sentences=settings.translation.sentences,
        seed=settings.seed,
    script:
        "../../scripts/sample_sentences.py"


rule decode_translation:
    input:
        model=MODEL,
        item_list=rules.sample_sentences.output.item_list,
    output:
        **decoded("translation"),
    log:
        plan.log("decode_translation/{model}-{dataset}-{shard}"),
    benchmark:
        plan.benchmark("decode_translation/{model}-{dataset}-{shard}")
    conda:
        plan.env("model")
    threads: settings.threads
    resources:
        **plan.model_resources(),
    params:
        **plan.model_params(),
        code=plan.code("decode_translation"),
        direction=lambda wildcards: translation.directions[wildcards.dataset],
        prompt=lambda wildcards: plan.model(wildcards).prompt,
        decoding=settings.translation.pick("max_new_tokens", "num_beams"),
    script:
        "../../scripts/decode_translation.py"


rule score_translation:
    input:
        item_list=rules.sample_sentences.output.item_list,
        outputs=shards_of(rules.decode_translation.output.outputs, "translation"),
    output:
        scores=f"{TRANSLATION}/scores.parquet",
    log:
        plan.log("score_translation/{model}-{dataset}"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        code=plan.code("score_translation"),
    script:
        "../../scripts/score_translation.py"


rule score_comet:
    input:
        model=rules.fetch_comet.output.model,
        item_list=rules.sample_sentences.output.item_list,
        outputs=shards_of(rules.decode_translation.output.outputs, "translation"),
    output:
        comet=f"{TRANSLATION}/comet.parquet",
    log:
        plan.log("score_comet/{model}-{dataset}"),
    conda:
        plan.env("comet")
    threads: settings.threads
    resources:
        **plan.analysis_resources(12),
    params:
        code=plan.code("score_comet"),
    script:
        "../../scripts/score_comet.py"


rule align_words:
    input:
        model=MODEL.format(model=settings.translation.aligner),
        scores=rules.score_translation.output.scores,
    output:
        aligned=f"{TRANSLATION}/aligned.parquet",
    log:
        plan.log("align_words/{model}-{dataset}"),
    benchmark:
        plan.benchmark("align_words/{model}-{dataset}")
    conda:
        plan.env("model")
    threads: settings.threads
    resources:
        **plan.model_resources(billions=0.6),
    params:
        code=plan.code("align_words"),
        min_bleu=settings.translation.ted_min_bleu,
        device=settings.device,
    script:
        "../../scripts/align_words.py"


rule score_ted:
    input:
        aligned=rules.align_words.output.aligned,
    output:
        ted=f"{TRANSLATION}/ted.parquet",
    log:
        plan.log("score_ted/{model}-{dataset}"),
    conda:
        plan.env("parser")
    resources:
        **plan.analysis_resources(4),
    params:
        code=plan.code("score_ted"),
        parsers=lambda wildcards: translation.parsers(wildcards.dataset),
    script:
        "../../scripts/score_ted.py"


rule summarise_translation:
    input:
        scores=for_each(rules.score_translation.output.scores, TRANSLATION_PAIRS),
        comet=for_each(
            rules.score_comet.output.comet,
            TRANSLATION_PAIRS if settings.translation.comet else [],
        ),
        ted=for_each(
            rules.score_ted.output.ted,
            [pair for pair in TRANSLATION_PAIRS if translation.takes_ted(pair[1])],
        ),
    output:
        **plan.tables("translation", "quality", "levels", "metrics"),
    log:
        plan.log("summarise_translation"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        **summary_params(
            "translation",
            low_resource=settings.translation.low_resource,
            enabled={
                "comet": settings.translation.comet,
                "delta_ted": settings.translation.ted,
            },
        ),
    script:
        "../../scripts/summarise.py"
