"""Each part that the lens runs by itself is broken in turn, and the lens must refuse."""

from dataclasses import fields, replace

import pytest
import tiny
import torch
from decoder_cases import case

from twinlens import TwinlensError, decoder_lens
from twinlens.decoder.blocks import FAST_DECODERS, AttentionParts, BlockParts, DecoderParts
from twinlens.decoder.inputs import TextInputs
from twinlens.decoder.rules import TokenRules
from twinlens.decoder.speech import WhisperInputs


def bent(function):
    """A tenth too large in every other feature, which no later norm undoes."""

    def wrong(*arguments):
        right = function(*arguments)
        return right * (1 + 0.1 * (torch.arange(right.shape[-1]) % 2))

    return wrong


def attention_breaks(attention):
    wrong = {
        "norm": bent(attention.norm),
        "query": attention.out if attention.out.in_features == 32 else attention.key,
        "key": attention.value,
        "value": attention.key,
        "out": bent(attention.out),
        "heads": attention.heads // 2,
        "scale": attention.scale * 1.5,
    }
    assert list(wrong) == [field.name for field in fields(AttentionParts)]
    return {name: replace(attention, **{name: value}) for name, value in wrong.items()}


def block_breaks(block):
    assert len(fields(BlockParts)) == 4
    broken = {
        f"{kind}.{name}": replace(block, **{kind: attention})
        for kind in ("self_attention", "cross_attention")
        for name, attention in attention_breaks(getattr(block, kind)).items()
    }
    ffn = {
        name: replace(block, **{name: bent(getattr(block, name))}) for name in ("ffn_norm", "ffn")
    }
    return broken | ffn


def parts_breaks(parts):
    head = torch.nn.Linear(parts.head.in_features, parts.head.out_features)
    wrong = {
        "embed": bent(parts.embed),
        "blocks": parts.blocks[::-1],
        "pre_norm": not parts.pre_norm,
        "final_norm": bent(parts.final_norm),
        "head": head,
        "logit_bias": torch.ones(head.out_features) if parts.logit_bias is None else None,
        "position_bias": None if parts.position_bias else lambda n: torch.arange(n).float(),
    }
    assert list(wrong) == [field.name for field in fields(DecoderParts)]
    first, *others = parts.blocks
    broken = {name: replace(parts, **{name: value}) for name, value in wrong.items()}
    for name, block in block_breaks(first).items():
        broken[name] = replace(parts, blocks=[block, *others])
    return broken


def is_refused(given, **options):
    try:
        decoder_lens(given.pair, given.inputs[0], max_new_tokens=1, sublayers=True, **options)
    except TwinlensError:
        return True
    return False


@pytest.mark.parametrize("name", ["t5", "bart", "m2m_100", "whisper"])
def test_every_break_of_a_decoders_parts_is_refused(name, monkeypatch):
    given, right = case(name), FAST_DECODERS[name]
    assert not is_refused(given)
    missed = []
    for key in parts_breaks(right(given.model)):
        monkeypatch.setitem(FAST_DECODERS, name, lambda own, k=key: parts_breaks(right(own))[k])
        missed += [] if is_refused(given) else [key]
    assert missed == []


@pytest.mark.parametrize(
    "change",
    [
        lambda prefix: prefix[:-1],
        lambda prefix: [*prefix, prefix[-1]],
        lambda prefix: [*prefix[:-1], prefix[-1] - 1],
        lambda prefix: [prefix[0] + 1, *prefix[1:]],
    ],
    ids=["short", "doubled", "last token", "first token"],
)
@pytest.mark.parametrize("kind", [TextInputs, WhisperInputs])
def test_a_wrong_prefix_is_refused(kind, change, monkeypatch):
    right = kind.prefix
    monkeypatch.setattr(kind, "prefix", lambda *arguments: change(right(*arguments)))
    pair, given = (tiny.whisper(), tiny.tone(1)) if kind is WhisperInputs else (tiny.nllb(), "a")
    options = {} if kind is WhisperInputs else {"source_language": "fr", "target_language": "it"}
    with pytest.raises(TwinlensError, match=r"self-check|needs a target language"):
        decoder_lens(pair, given, **options)


@pytest.mark.parametrize("setting", ["banned", "banned_first"])
def test_wrong_bans_are_refused(setting, monkeypatch):
    right = TokenRules.of
    monkeypatch.setattr(TokenRules, "of", lambda own: replace(right(own), **{setting: []}))
    assert is_refused(case("whisper"))


def test_the_check_goes_through_the_cpu_kernels(monkeypatch):
    given = case("t5/flan")
    monkeypatch.setattr(torch.nn.functional, "gelu", lambda hidden, **_: hidden.relu())
    assert is_refused(given)


@pytest.mark.parametrize("part", ["encoder", "decoder"])
def test_a_subclass_that_differs_from_its_family_is_refused_after_the_model_has_passed(part):
    given = case("bart")
    assert not is_refused(given)
    module = getattr(given.model.model, part)

    class Rescaled(type(module)):
        def forward(self, *arguments, **options):
            output = super().forward(*arguments, **options)
            output["last_hidden_state"] = 1.1 * output["last_hidden_state"]
            return output

    module.__class__ = Rescaled
    with pytest.raises(TwinlensError, match=r"\(bart\) fails the DecoderLens self-check"):
        decoder_lens(given.pair, "a")
