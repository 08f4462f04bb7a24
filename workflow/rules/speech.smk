speech = plan.studies["speech"]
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
        origin=plan.sources.origin("speech"),
        clips=settings.speech.clips,
        split=settings.speech.split,
        seed=settings.seed,
    script:
        "../../scripts/sample_clips.py"


rule decode_speech:
    input:
        model=MODEL,
        item_list=rules.sample_clips.output.item_list,
    output:
        **decoded("speech"),
    log:
        plan.log("decode_speech/{model}-{dataset}-{shard}"),
    benchmark:
        plan.benchmark("decode_speech/{model}-{dataset}-{shard}")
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
        scores=f"{RESULTS}/speech/{{model}}/{{dataset}}/scores.parquet",
    log:
        plan.log("score_speech/{model}-{dataset}"),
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
        scores=for_each(rules.score_speech.output.scores, SPEECH_PAIRS),
    output:
        **plan.tables("speech", "errors", "types", "emergence"),
    log:
        plan.log("summarise_speech"),
    localrule: True
    conda:
        plan.env("analysis")
    params:
        **summary_params("speech"),
    script:
        "../../scripts/summarise.py"
