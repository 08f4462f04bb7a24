"""Break each entry of each family's description: the result must stay, or be refused."""

from dataclasses import fields, replace

import pandas as pd
import pytest
import tiny
from twinlens.lm.families import FAMILIES, Family

from twinlens import TwinlensError, ffn_chain, ffn_lens
from twinlens.lm import passes as batch
from twinlens.models import kernels

CHAIN_ONLY = ("attention", "heads_out")
OPTIONAL = ("cross_attention_write", "ffn_norm", "post_norm", "experts")


def breaks(model, family):
    """Each entry, pointed at each other module of its kind that is near it."""
    body = model.get_submodule(family.body)
    block = body.get_submodule(family.layers)[0]

    def kind(module):
        is_leaf = not list(module.children())
        return "Norm" in type(module).__name__, is_leaf, is_leaf and hasattr(module, "weight")

    modules = {name: module for name, module in block.named_modules() if name}
    modules = {name: own for name, own in modules.items() if "Dropout" not in type(own).__name__}
    for entry in fields(Family)[3:-1]:
        path = getattr(family, entry.name) or ""
        own = next((modules[name] for name in path.split("|") if name in modules), None)
        wanted = kind(own) if own else (entry.name.endswith("norm"), True, True)
        others = [name for name, one in modules.items() if one is not own and kind(one) == wanted]
        others = others if own or entry.name.endswith("norm") else []
        yield from ((entry.name, name) for name in others)
        if path and entry.name in OPTIONAL:
            yield entry.name, None
    yield "body", f"{family.body}.{family.layers}"
    yield "layers", family.final_norm
    norm = next(name for name, module in modules.items() if kind(module)[0])
    yield "final_norm", f"{family.layers}.1.{norm}"
    yield "logit_scale", None if family.logit_scale else lambda config: 0.5


@pytest.mark.parametrize("kind", FAMILIES)
def test_no_broken_entry_changes_a_table(kind, monkeypatch):
    given, options = "one: a", {"k": 4, "reading": "erasure"}
    if kind == "whisper":
        pair, given = tiny.whisper(), tiny.tone(1)
    else:
        pair = tiny.encoder_decoder(kind) if kind in tiny.ENCODER_DECODERS else tiny.decoder(kind)
    has_encoder, family = pair[0].config.is_encoder_decoder, FAMILIES[kind]
    options |= {"max_new_tokens": 1} if has_encoder else {}

    def table(entry):
        if entry in CHAIN_ONLY and not has_encoder:
            return ffn_chain(pair, given, 1, 1)
        return ffn_lens(pair, given, **options)

    right = {entry: table(entry) for entry in ("attention", "gate")}
    refused = 0
    for entry, value in breaks(pair[0], family):
        monkeypatch.setitem(FAMILIES, kind, replace(family, **{entry: value}))
        try:
            found = table(entry)
        except TwinlensError as error:
            assert kind in str(error)
            refused += 1
            continue
        expected = right["attention" if entry in CHAIN_ONLY else "gate"]
        pd.testing.assert_frame_equal(found, expected, obj=f"{entry} = {value}")
    assert refused > 12


def test_a_fault_in_the_shared_prefix_is_caught(monkeypatch):
    feed = batch.Batch.feed

    def drop_the_mask(self, rows):
        self.attention_mask = 0 * self.attention_mask
        return feed(self, rows)

    monkeypatch.setattr(batch.Batch, "feed", drop_the_mask)
    with pytest.raises(TwinlensError, match="its own logits are up to"):
        ffn_lens(tiny.decoder("llama", rms_norm_eps=2e-6), "a")


def test_a_fault_in_a_cpu_kernel_is_caught(monkeypatch):
    monkeypatch.setattr(kernels, "_fused_gelu", lambda hidden: hidden.relu())
    with pytest.raises(TwinlensError, match="its own logits are up to"):
        ffn_lens(tiny.decoder("gpt2", layer_norm_epsilon=2e-5), "a")
