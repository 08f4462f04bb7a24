"""Every causal and sequence-to-sequence family of the installed Transformers, as a tiny model."""

import sys
import warnings
from collections import defaultdict
from pathlib import Path

import torch
import transformers as tf
from transformers.models.auto import modeling_auto as auto

from twinlens import TwinlensError, decoder_lens, logit_lens

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import any_family

WITH_OTHER_SENSES = ["qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen2_audio", "voxtral", "mistral3"]
RIGHT, REFUSED, WRONG, UNBUILT = "right", "refused", "WRONG", "not built"


def run(_sources, _device):
    warnings.simplefilter("ignore")
    causal = [*auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, *WITH_OTHER_SENSES]
    two_halves = [
        name for name in auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES if _has_encoder(name)
    ]
    _report(
        "Decoder-only", causal, any_family.build_causal, any_family.assert_calls_match_the_model
    )
    _report("DecoderLens", two_halves, _build_seq2seq, _decoder_lens_matches)
    _report("FFN Lens in a decoder", two_halves, _build_seq2seq, _logit_lens_matches)


def _report(title, names, build, check):
    found = defaultdict(list)
    for name in sorted(set(names)):
        found[_verdict(name, build, check)].append(name)
    print(f"\n{title}, on Transformers {tf.__version__}")
    for verdict in (RIGHT, REFUSED, WRONG, UNBUILT):
        print(f"{verdict} ({len(found[verdict])}): {', '.join(found[verdict])}", flush=True)


def _verdict(name, build, check):
    """A family is not built if its shrunk config gives no model that runs by itself."""
    try:
        pair = build(name)
        ids = torch.arange(3, 45)[None]
        extra = {"decoder_input_ids": ids} if pair[0].config.is_encoder_decoder else {}
        assert pair[0](input_ids=ids, use_cache=False, **extra).logits.isfinite().all()
    except Exception:
        return UNBUILT
    try:
        check(pair)
    except TwinlensError:
        return REFUSED
    except Exception as error:
        print(f"{name}: {error!r}"[:300])
        return WRONG
    return RIGHT


def _has_encoder(name):
    return name == "encoder-decoder" or tf.AutoConfig.for_model(name).is_encoder_decoder


def _build_seq2seq(name):
    return any_family.with_tokenizer(any_family.build(name, tf.AutoModelForSeq2SeqLM))


def _own_log_probability(pair, text):
    """Of the output "ab", from the model as its user would call it."""
    network, tokenizer = pair
    source, answer = tokenizer([text, "ab"])["input_ids"]
    given = {"input_ids": [source], "decoder_input_ids": [[1, *answer[:-1]]]}
    given = {name: torch.tensor(ids) for name, ids in given.items()}
    logits = network(**given, use_cache=False).logits[0]
    return logits.log_softmax(1)[range(len(answer)), answer]


def _decoder_lens_matches(pair):
    table = decoder_lens(pair, any_family.PROMPTS, references="ab", max_new_tokens=2)
    found = torch.tensor(table.groupby("item")["reference_logprob"].last().tolist())
    expected = torch.stack([_own_log_probability(pair, text).sum() for text in any_family.PROMPTS])
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=2e-3)


def _logit_lens_matches(pair):
    target = pair[1]("ab")["input_ids"][0]
    table = logit_lens(pair, any_family.PROMPTS, target)
    found = torch.tensor(table.groupby("item")["probability"].last().tolist()).log()
    expected = torch.stack([_own_log_probability(pair, text)[0] for text in any_family.PROMPTS])
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=2e-3)
