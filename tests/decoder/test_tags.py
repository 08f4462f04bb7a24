import plain_decoder
import pytest
import tiny
import torch
import transformers as tf
from decoder_cases import Case, rows_of, top_outputs
from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES as MBART_TAGS
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB_TAGS
from transformers.models.whisper.tokenization_whisper import LANGUAGES as WHISPER_LANGUAGES

from twinlens import TwinlensError, decoder_lens, tune
from twinlens.decoder.tags import find_tag

NLLB = dict.fromkeys(NLLB_TAGS, 0)


@pytest.mark.parametrize(
    ("language", "tag"),
    {
        "fa": "pes_Arab",
        "Persian": "pes_Arab",
        "prs": "prs_Arab",
        "no": "nob_Latn",
        "nn": "nno_Latn",
        "ps": "pbt_Arab",
        "ff": "fuv_Latn",
        "qu": "quy_Latn",
        "az": "azj_Latn",
        "azj": "azj_Latn",
        "ar": "arb_Arab",
        "ku": "kmr_Latn",
        "ms": "zsm_Latn",
        "id": "ind_Latn",
        "tl": "tgl_Latn",
        "sw": "swh_Latn",
        "ak": "aka_Latn",
        "tw": "twi_Latn",
        "zh": "zho_Hans",
        "zh-TW": "zho_Hant",
    }.items(),
)
def test_a_code_finds_nllbs_tag(language, tag):
    assert find_tag(language, NLLB) == tag


def test_every_language_of_whisper_and_mbart_finds_its_own_tag_and_nllbs():
    for tag in MBART_TAGS:
        assert find_tag(tag[:2], dict.fromkeys(MBART_TAGS, 0)) == tag
    refused = set()
    for code in {*WHISPER_LANGUAGES, *(tag[:2] for tag in MBART_TAGS)}:
        try:
            find_tag(code, NLLB)
        except TwinlensError:
            refused.add(code)
    assert refused == {"br", "haw", "la"}  # which NLLB does not have


@pytest.mark.parametrize("language", ["yue", "apc"])
def test_a_language_is_not_served_by_its_macrolanguage(language):
    with pytest.raises(TwinlensError, match="has no language"):
        find_tag(language, dict.fromkeys(["zh", "fa", "ar"], 0))


@pytest.mark.parametrize(
    ("target", "tag"), [("fra_Latn",) * 2, ("French", "fra_Latn"), ("zh", "zho_Hans")]
)
def test_nllb_gets_its_tags(target, tag):
    model, tokenizer = pair = tiny.nllb()
    options = {"source_language": "it", "target_language": target, "references": "c"}
    table = decoder_lens(pair, "a b", max_new_tokens=6, **options)
    assert tokenizer.src_lang == "eng_Latn"
    assert (table["source_language"][0], table["target_language"][0]) == ("ita_Latn", tag)
    ids = tokenizer.convert_tokens_to_ids
    source = torch.tensor([ids(["ita_Latn", "▁", "a", "▁", "b", "</s>"])])
    states = plain_decoder.site_states(model, source)
    assert rows_of(table) == plain_decoder.rows(*pair, states, [2, ids(tag)], 6)
    logprob = plain_decoder.log_probability(
        model, states[0], [2, ids(tag)], ids(["▁", "c", "</s>"])
    )
    assert table["reference_logprob"][0] == pytest.approx(logprob, rel=1e-4)


def test_an_unknown_tag_is_refused_with_the_nearest():
    with pytest.raises(TwinlensError, match=r"no language 'fra_Latin'. Did you mean 'fra_Latn'"):
        decoder_lens(tiny.nllb(), "a", source_language="it", target_language="fra_Latin")


def test_both_languages_are_needed():
    with pytest.raises(TwinlensError, match="needs a target language"):
        decoder_lens(tiny.nllb(), "a", source_language="it")
    with pytest.raises(TwinlensError, match="needs a source language"):
        decoder_lens(tiny.nllb(), "a", target_language="fr")
    with pytest.raises(TwinlensError, match="needs a source language"):
        tune(tiny.nllb(), "a")


def mbart(kind):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *"abcdefgh"]
    tokenizer = kind(vocab=[(piece, -1.0) for piece in pieces])
    sizes = tiny.ENCODER_DECODERS["mbart"] | {"vocab_size": len(tokenizer)}
    model = tiny.randomised(tf.MBartForConditionalGeneration(tf.MBartConfig(**sizes)))
    model.generation_config.forced_eos_token_id = None
    return model, tokenizer


@pytest.mark.parametrize(
    ("kind", "start", "forced", "target", "prefix"),
    [
        (tf.MBartTokenizer, "ro_RO", None, None, ["ro_RO"]),
        (tf.MBartTokenizer, "ro_RO", None, "ro", ["ro_RO"]),
        (tf.MBartTokenizer, "ro_RO", None, "fr", ["fr_XX"]),
        (tf.MBartTokenizer, None, None, "fr", ["fr_XX"]),
        (tf.MBart50Tokenizer, "</s>", None, "fr", ["</s>", "fr_XX"]),
        (tf.MBart50Tokenizer, "</s>", "en_XX", None, ["</s>", "en_XX"]),
        (tf.MBart50Tokenizer, "</s>", "en_XX", "de", ["</s>", "de_DE"]),
    ],
)
def test_mbart_starts_as_its_own_generate_does(kind, start, forced, target, prefix):
    model, tokenizer = mbart(kind)
    ids = tokenizer.convert_tokens_to_ids
    model.generation_config.decoder_start_token_id = start and ids(start)
    model.generation_config.forced_bos_token_id = forced and ids(forced)
    given = Case(model, tokenizer, ["a bad cafe"], ids(prefix))
    options = {"target_language": target, "max_new_tokens": 5, "references": "a"}
    table = decoder_lens(given.pair, given.inputs, source_language="en", **options)
    assert rows_of(table) == given.rows(5)
    # Random weights write much the same after any prefix, and probabilities tell them apart.
    top, reference = given.states(given.inputs[0])[-1], ids(["▁", "a", "</s>"])
    expected = plain_decoder.log_probability(model, top, given.prefix, reference)
    assert table["reference_logprob"].iloc[-1] == pytest.approx(expected, rel=1e-4)
    if target is None:
        assert top_outputs(table) == given.own_outputs(max_new_tokens=4 + len(prefix))
