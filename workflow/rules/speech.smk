speech = plan.studies["speech"]
SPEECH = f"{RESULTS}/speech/{{model}}/{{dataset}}"
SPEECH_PAIRS = speech.pairs()


rule sample_clips:
    input:
        unpack(lambda wildcards: speech.clips(wildcards.dataset)),
    output:
        item_list=f"{RESULTS}/speech/items/{{dataset}}.parquet",
    log:
        plan.log("sample_clips/{dataset}"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        code=plan.code("sample_clips"),
        source=speech.source(),
        clips=settings.speech.clips,
    script:
        "../../scripts/sample_clips.py"


rule sample_fit_clips:
    input:
        unpack(lambda wildcards: speech.clips(wildcards.dataset)),
        item_list=rules.sample_clips.output.item_list,
    output:
        fit_items=f"{RESULTS}/speech/fit_items/{{dataset}}.parquet",
    log:
        plan.log("sample_fit_clips/{dataset}"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        code=plan.code("sample_fit_clips"),
        source=speech.source(),
        fit_count=speech.fit_clips(),
    script:
        "../../scripts/sample_fit_clips.py"


rule fit_speech:
    input:
        model=MODEL,
        fit_items=expand(
            rules.sample_fit_clips.output.fit_items, dataset=settings.speech.languages
        ),
    output:
        **fitted(f"{RESULTS}/speech/{{model}}"),
    log:
        plan.log("fit_speech/{model}"),
    benchmark:
        plan.benchmark("fit_speech/{model}")
    conda:
        plan.env("model")
    threads: settings.threads
    resources:
        **plan.model_resources(),
    params:
        **plan.placement_params(),
        code=plan.code("fit_speech"),
    script:
        "../../scripts/fit_speech.py"


rule decode_speech:
    input:
        model=MODEL,
        item_list=rules.sample_clips.output.item_list,
        tuned=if_tuned(rules.fit_speech.output.lens),
    output:
        **decoded(SPEECH),
    log:
        plan.log("decode_speech/{lens}{model}-{dataset}-{shard}"),
    benchmark:
        plan.benchmark("decode_speech/{lens}{model}-{dataset}-{shard}")
    conda:
        plan.env("model")
    threads: settings.threads
    resources:
        **plan.model_resources(),
    params:
        **plan.model_params(),
        code=plan.code("decode_speech"),
        decoding=settings.speech.pick("max_new_tokens", "num_beams"),
    script:
        "../../scripts/decode_speech.py"


rule score_speech:
    input:
        item_list=rules.sample_clips.output.item_list,
        outputs=shards_of(rules.decode_speech.output.outputs, "speech"),
    output:
        scores=f"{SPEECH}/{{lens}}scores.parquet",
    log:
        plan.log("score_speech/{lens}{model}-{dataset}"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        code=plan.code("score_speech"),
        thresholds=settings.speech.thresholds.model_dump(),
    script:
        "../../scripts/score_speech.py"


rule summarise_speech:
    input:
        scores=for_each(rules.score_speech.output.scores, SPEECH_PAIRS, speech.lenses()),
        fits=expand(
            rules.fit_speech.output.fit,
            model=settings.speech.models if settings.speech.tuned else [],
        ),
    output:
        **plan.tables("speech", "errors", "types", "emergence", "tuned", "fits"),
        **plan.depth_tables("speech"),
    log:
        plan.log("summarise_speech"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        **summary_params("speech", right=settings.speech.thresholds.right),
    script:
        "../../scripts/summarise.py"
