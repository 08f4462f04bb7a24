ffn = plan.studies["ffn"]
FFN = f"{RESULTS}/ffn/{{model}}/{{dataset}}"
FFN_PAIRS = ffn.pairs()
FFN_LENS = settings.ffn.pick("k", "keys", "direction", "top")


rule read_wordnet:
    input:
        wordnet=lambda wildcards: plan.sources.english_wordnet(),
    output:
        senses=f"{RESULTS}/ffn/senses.parquet",
        irregular=f"{RESULTS}/ffn/irregular.parquet",
    log:
        plan.log("read_wordnet"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        code=plan.code("read_wordnet"),
    script:
        "../../scripts/read_wordnet.py"


rule build_lexicon:
    input:
        unpack(lambda wildcards: ffn.lexicon()),
        senses=rules.read_wordnet.output.senses,
        irregular=rules.read_wordnet.output.irregular,
    output:
        lexicon=f"{RESULTS}/ffn/lexicon.parquet",
    log:
        plan.log("build_lexicon"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        code=plan.code("build_lexicon"),
        languages=settings.ffn.lexicon,
    script:
        "../../scripts/build_lexicon.py"


rule sample_words:
    input:
        unpack(lambda wildcards: ffn.words(wildcards.dataset)),
        senses=rules.read_wordnet.output.senses,
    output:
        item_list=f"{RESULTS}/ffn/items/{{dataset}}.parquet",
    log:
        plan.log("sample_words/{dataset}"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        code=plan.code("sample_words"),
        word_set=lambda wildcards: ffn.word_sets[wildcards.dataset],
        sampling=settings.ffn.pick("items", "shots", "shot_sets"),
        wording=lambda wildcards: ffn.wording(wildcards.dataset),
        columns=lambda wildcards: ffn.columns(wildcards.dataset),
        vocabulary=settings.ffn.vocabulary,
        seed=settings.seed,
    script:
        "../../scripts/sample_words.py"


rule extract_ffn:
    input:
        model=MODEL,
        item_list=rules.sample_words.output.item_list,
    output:
        answers=f"{FFN}/answers-{{shard}}.parquet",
        layers=f"{FFN}/layers-{{shard}}.parquet",
    log:
        plan.log("extract_ffn/{model}-{dataset}-{shard}"),
    benchmark:
        plan.benchmark("extract_ffn/{model}-{dataset}-{shard}")
    conda:
        plan.env("model")
    threads: settings.threads
    resources:
        **plan.model_resources(),
    params:
        **plan.model_params(),
        code=plan.code("extract_ffn"),
        stored_units=max(256, settings.ffn.k or 0),
        max_new_tokens=settings.ffn.max_new_tokens,
    script:
        "../../scripts/extract_ffn.py"


rule read_ffn:
    input:
        model=MODEL,
        item_list=rules.sample_words.output.item_list,
        answers=rules.extract_ffn.output.answers,
        layers=rules.extract_ffn.output.layers,
    output:
        readings=f"{FFN}/readings-{{shard}}.parquet",
        subspaces=f"{FFN}/subspaces-{{shard}}.parquet",
    log:
        plan.log("read_ffn/{model}-{dataset}-{shard}"),
    benchmark:
        plan.benchmark("read_ffn/{model}-{dataset}-{shard}")
    conda:
        plan.env("model")
    threads: settings.threads
    resources:
        **plan.model_resources(),
    params:
        **plan.model_params(),
        code=plan.code("read_ffn"),
        lens=FFN_LENS,
        seed=settings.seed,
    script:
        "../../scripts/read_ffn.py"


rule label_stages:
    input:
        model=MODEL,
        item_list=rules.sample_words.output.item_list,
        lexicon=rules.build_lexicon.output.lexicon,
        answers=shards_of(rules.extract_ffn.output.answers, "ffn"),
        layers=shards_of(rules.extract_ffn.output.layers, "ffn"),
        readings=shards_of(rules.read_ffn.output.readings, "ffn"),
    output:
        judged=f"{FFN}/judged.parquet",
        lens=f"{FFN}/lens.parquet",
        stages=f"{FFN}/stages.parquet",
    log:
        plan.log("label_stages/{model}-{dataset}"),
    conda:
        plan.env("analysis")
    resources:
        **plan.analysis_resources(4),
    params:
        reading=settings.ffn.reading,
        lens=FFN_LENS,
        code=plan.code("label_stages"),
        rule=settings.ffn.pick("min_votes", "stage_rule"),
        seed=settings.seed,
    script:
        "../../scripts/label_stages.py"


rule ablate_ffn:
    input:
        model=MODEL,
        answers=rules.extract_ffn.output.answers,
        judged=rules.label_stages.output.judged,
        stages=rules.label_stages.output.stages,
    output:
        ablation=f"{FFN}/ablation-{{shard}}.parquet",
        origins=f"{FFN}/origins-{{shard}}.parquet",
    log:
        plan.log("ablate_ffn/{model}-{dataset}-{shard}"),
    benchmark:
        plan.benchmark("ablate_ffn/{model}-{dataset}-{shard}")
    conda:
        plan.env("model")
    threads: settings.threads
    resources:
        **plan.model_resources(),
    params:
        **plan.model_params(),
        code=plan.code("ablate_ffn"),
        lens=settings.ffn.pick("k", "direction"),
        seed=settings.seed,
    script:
        "../../scripts/ablate_ffn.py"


rule compare_readings:
    input:
        model=MODEL,
        item_list=rules.sample_words.output.item_list,
        answers=shards_of(rules.extract_ffn.output.answers, "ffn"),
        layers=shards_of(rules.extract_ffn.output.layers, "ffn"),
    output:
        faithfulness=f"{FFN}/faithfulness.parquet",
    log:
        plan.log("compare_readings/{model}-{dataset}"),
    benchmark:
        plan.benchmark("compare_readings/{model}-{dataset}")
    conda:
        plan.env("model")
    threads: settings.threads
    resources:
        **plan.model_resources(),
    params:
        **plan.model_params(),
        code=plan.code("compare_readings"),
        lens=FFN_LENS,
        effect_stride=settings.ffn.effect_stride,
        compared_items=settings.ffn.compared_items,
        seed=settings.seed,
    script:
        "../../scripts/compare_readings.py"


rule label_readings:
    input:
        faithfulness=rules.compare_readings.output.faithfulness,
        judged=rules.label_stages.output.judged,
        lens=rules.label_stages.output.lens,
        lexicon=rules.build_lexicon.output.lexicon,
    output:
        compared=f"{FFN}/compared.parquet",
    log:
        plan.log("label_readings/{model}-{dataset}"),
    conda:
        plan.env("analysis")
    resources:
        **plan.analysis_resources(4),
    params:
        code=plan.code("label_readings"),
        rule=settings.ffn.pick("min_votes", "stage_rule"),
    script:
        "../../scripts/label_readings.py"


rule summarise_ffn:
    input:
        judged=for_each(rules.label_stages.output.judged, FFN_PAIRS),
        layers=for_each(shards_of(rules.extract_ffn.output.layers, "ffn"), FFN_PAIRS),
        origins=for_each(shards_of(rules.ablate_ffn.output.origins, "ffn"), FFN_PAIRS),
        stages=for_each(rules.label_stages.output.stages, FFN_PAIRS),
        subspaces=for_each(shards_of(rules.read_ffn.output.subspaces, "ffn"), FFN_PAIRS),
        ablation=for_each(shards_of(rules.ablate_ffn.output.ablation, "ffn"), FFN_PAIRS),
        readings=for_each(shards_of(rules.read_ffn.output.readings, "ffn"), FFN_PAIRS),
        compared=for_each(rules.label_readings.output.compared, FFN_PAIRS),
    output:
        **plan.tables(
            "ffn",
            "overall",
            "contributions",
            "stages",
            "stage_counts",
            "similarity",
            "adjacent",
            "ablation",
            "origins",
            "uncertainty",
            "readings",
        ),
    log:
        plan.log("summarise_ffn"),
    conda:
        plan.env("analysis")
    resources:
        **plan.analysis_resources(12),
    params:
        code=plan.code("summarise_ffn"),
        options=settings.ffn.pick("tuning_items") | settings.pick("seed", "examples"),
    script:
        "../../scripts/summarise_ffn.py"
