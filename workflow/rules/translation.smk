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
        columns=lambda wildcards: translation.columns(wildcards.dataset),
        sentences=settings.translation.sentences,
        seed=settings.seed,
    script:
        "../../scripts/sample_sentences.py"


rule sample_fit_sentences:
    input:
        unpack(lambda wildcards: translation.fit_sentences(wildcards.dataset)),
        item_list=rules.sample_sentences.output.item_list,
    output:
        fit_items=f"{RESULTS}/translation/fit_items/{{dataset}}.parquet",
    log:
        plan.log("sample_fit_sentences/{dataset}"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        code=plan.code("sample_fit_sentences"),
        direction=lambda wildcards: translation.directions[wildcards.dataset],
        columns=lambda wildcards: translation.columns(wildcards.dataset),
        fit_count=settings.translation.fit_items,
        seed=settings.seed,
    script:
        "../../scripts/sample_fit_sentences.py"


rule fit_translation:
    input:
        model=MODEL,
        fit_items=rules.sample_fit_sentences.output.fit_items,
    output:
        **fitted(TRANSLATION),
    log:
        plan.log("fit_translation/{model}-{dataset}"),
    benchmark:
        plan.benchmark("fit_translation/{model}-{dataset}")
    conda:
        plan.env("model")
    threads: settings.threads
    resources:
        **plan.model_resources(),
    params:
        **plan.placement_params(),
        code=plan.code("fit_translation"),
        direction=lambda wildcards: translation.directions[wildcards.dataset],
        prompt=lambda wildcards: plan.model(wildcards).prompt,
    script:
        "../../scripts/fit_translation.py"


rule decode_translation:
    input:
        model=MODEL,
        item_list=rules.sample_sentences.output.item_list,
        tuned=if_tuned(rules.fit_translation.output.lens),
    output:
        **decoded(TRANSLATION),
    log:
        plan.log("decode_translation/{lens}{model}-{dataset}-{shard}"),
    benchmark:
        plan.benchmark("decode_translation/{lens}{model}-{dataset}-{shard}")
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
        scores=f"{TRANSLATION}/{{lens}}scores.parquet",
    log:
        plan.log("score_translation/{lens}{model}-{dataset}"),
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
        outputs=rules.decode_translation.output.outputs,
    output:
        comet=f"{TRANSLATION}/{{lens}}comet-{{shard}}.parquet",
    log:
        plan.log("score_comet/{lens}{model}-{dataset}-{shard}"),
    conda:
        plan.env("comet")
    threads: settings.threads
    resources:
        **plan.model_resources(billions=1.2, hours=2, gpu=plan.comet_device() == "cuda"),
    params:
        code=plan.code("score_comet"),
        device=plan.comet_device(),
    script:
        "../../scripts/score_comet.py"


rule join_comet:
    input:
        shards=shards_of(rules.score_comet.output.comet, "translation"),
    output:
        comet=f"{TRANSLATION}/{{lens}}comet.parquet",
    log:
        plan.log("join_comet/{lens}{model}-{dataset}"),
    localrule: True
    conda:
        plan.env("analysis")
    script:
        "../../scripts/join_comet.py"


rule align_words:
    input:
        model=MODEL.format(model=settings.translation.aligner),
        scores=rules.score_translation.output.scores,
    output:
        aligned=f"{TRANSLATION}/{{lens}}aligned.parquet",
    log:
        plan.log("align_words/{lens}{model}-{dataset}"),
    benchmark:
        plan.benchmark("align_words/{lens}{model}-{dataset}")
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
        ted=f"{TRANSLATION}/{{lens}}ted.parquet",
    log:
        plan.log("score_ted/{lens}{model}-{dataset}"),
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
        scores=for_each(
            rules.score_translation.output.scores,
            TRANSLATION_PAIRS,
            translation.lenses(),
        ),
        comet=for_each(
            rules.join_comet.output.comet,
            TRANSLATION_PAIRS if settings.translation.comet else [],
            translation.lenses(),
        ),
        ted=for_each(
            rules.score_ted.output.ted,
            [pair for pair in TRANSLATION_PAIRS if translation.takes_ted(pair[1])],
            translation.lenses(),
        ),
        fits=for_each(
            rules.fit_translation.output.fit,
            TRANSLATION_PAIRS if settings.translation.tuned else [],
        ),
    output:
        **plan.tables("translation", "quality", "levels", "metrics", "tuned", "fits"),
        **plan.depth_tables("translation"),
    log:
        plan.log("summarise_translation"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        **summary_params(
            "translation",
            low_resource=settings.translation.low_resource,
            own_files=list(settings.translation.files),
            enabled={
                "comet": settings.translation.comet,
                "delta_ted": settings.translation.ted,
            },
        ),
    script:
        "../../scripts/summarise.py"
