"""Each entry of each family's description is broken in turn, and the lens must refuse."""

from dataclasses import fields, replace

import pytest
import tiny
import torch
from decoder_cases import FAMILIES, case

from twinlens import TwinlensError, decoder_lens
from twinlens.decoder import checks, families, reader
from twinlens.decoder.parts import Attention, Block, DecoderParts
from twinlens.decoder.speech import SpeechInputs
from twinlens.decoder.text import TextInputs


def bent(function):
    """A tenth too large in every other feature, which no later norm undoes."""

    def wrong(*arguments):
        right = function(*arguments)
        return right * (1 + 0.1 * (torch.arange(right.shape[-1]) % 2))

    return wrong


def family_breaks(family):
    is_t5 = family.layers == "block"
    other_norms = {"layer.0.layer_norm"} if is_t5 else {"self_attn_layer_norm", "final_layer_norm"}
    wrong = {
        "layers": "layers" if is_t5 else "block",
        "final_norm": None if family.final_norm else "layernorm_embedding",
        "attention": "layer.1.DenseReluDense" if is_t5 else "fc2",
        "norm_after_attention": (other_norms - {family.norm_after_attention}).pop(),
        "parts": families.PRE_NORM.parts if is_t5 else families.T5.parts,
        "speech": not family.speech,
    }
    assert list(wrong) == [field.name for field in fields(families.Family)]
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
    assert list(wrong) == [field.name for field in fields(Attention)]
    return {name: replace(attention, **{name: value}) for name, value in wrong.items()}


def block_breaks(block):
    assert len(fields(Block)) == 4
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


@pytest.mark.parametrize("name", FAMILIES)
def test_every_break_of_a_familys_description_is_refused(name, monkeypatch):
    given = case(name)
    kind = given.model.config.model_type
    family = families.FAMILIES[kind]
    assert not is_refused(given)
    broken = {key: replace(family, **{key: value}) for key, value in family_breaks(family).items()}
    for key in parts_breaks(family.parts(given.model)) if family.parts else []:
        broken[key] = replace(family, parts=lambda m, k=key: parts_breaks(family.parts(m))[k])
    missed = []
    for key, wrong in broken.items():
        monkeypatch.setitem(families.FAMILIES, kind, wrong)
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
@pytest.mark.parametrize("kind", [TextInputs, SpeechInputs])
def test_a_wrong_prefix_is_refused(kind, change, monkeypatch):
    right = kind.prefix
    monkeypatch.setattr(kind, "prefix", lambda *arguments: change(right(*arguments)))
    pair, given = (tiny.whisper(), tiny.tone(1)) if kind is SpeechInputs else (tiny.nllb(), "a")
    options = {} if kind is SpeechInputs else {"target_language": "it"}
    with pytest.raises(TwinlensError, match=r"self-check|needs a target language"):
        decoder_lens(pair, given, **options)


@pytest.mark.parametrize("setting", ["suppressed", "suppressed_first"])
def test_wrongly_suppressed_tokens_are_refused(setting, monkeypatch):
    right = reader.generation_settings
    wrong = lambda *args, **options: replace(right(*args, **options), **{setting: []})  # noqa: E731
    monkeypatch.setattr(reader, "generation_settings", wrong)
    assert is_refused(case("whisper"))


def test_the_check_goes_through_the_cpu_kernels(monkeypatch):
    given = case("t5/flan")
    monkeypatch.setattr(checks, "check_once", lambda model, key, check: check())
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
