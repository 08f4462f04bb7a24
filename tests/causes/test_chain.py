import plain_ffn
import pytest
import tiny
import torch
from ffn_cases import PROMPTS

from twinlens import TwinlensError, ablate, ffn_chain, ffn_lens


def plain_step(seen, layer, units, direction):
    """g·r, g, and each earlier unit's part of it."""
    gradient = seen.layers[layer].gradient(units, direction, hold_scale=True)
    parts = {
        (earlier, *unit): value.item()
        for earlier in range(layer)
        for unit, value in seen.layers[earlier].contributions(gradient).items()
    }
    return (gradient @ seen.layers[layer].residual).item(), gradient, parts


def named_units(rows):
    rows = rows[(rows["kind"] == "unit") & rows["source"].notna()]
    experts = rows["expert"] if "expert" in rows else [-1] * len(rows)
    units = zip(rows["source_layer"], experts, rows["source"], strict=True)
    return dict(zip(units, rows["value"], strict=True))


@pytest.mark.parametrize("name", tiny.DECODERS)
def test_two_steps_match_the_plain_chain_and_sum_to_the_whole(name):
    model, tokenizer = pair = tiny.decoder(name)
    seen = plain_ffn.Pass(model, tokenizer(PROMPTS[3])["input_ids"])
    top = len(seen.layers) - 1
    table = ffn_chain(pair, PROMPTS[3], top, k=4, edges=6)
    direction = seen.direction(int(seen.logits.argmax()), centre=True)
    starts = {(1, top): (seen.layers[top].critical(direction, 4)[0], direction)}
    for (step, layer), rows in table.groupby(["step", "layer"]):
        whole, gradient, parts = plain_step(seen, layer, *starts.pop((step, layer)))
        close = {"rel": 5e-3, "abs": 2e-3}
        by_kind = rows.groupby("kind")["value"].sum()
        assert rows["share"].sum() == pytest.approx(1)
        assert by_kind.sum() == pytest.approx(whole, **close)
        assert by_kind.get("unit", 0) == pytest.approx(sum(parts.values()), **close)
        embedding = seen.layers[0].at(seen.layers[0].block.inputs[0]) @ gradient
        assert by_kind["embedding"] == pytest.approx(embedding.item(), **close)
        if not any("bias" in own for own, _ in model.named_parameters()):
            assert by_kind["bias"] == pytest.approx(0, abs=2e-3)  # so the heads are all the rest

        largest = sorted((unit for unit in parts if parts[unit] > 0), key=parts.get)[::-1][:6]
        assert named_units(rows) == pytest.approx({unit: parts[unit] for unit in largest}, **close)
        for earlier in {unit[0] for unit in largest} if step == 1 else ():
            starts[2, earlier] = [unit[1:] for unit in largest if unit[0] == earlier], gradient
    assert not starts


def test_heads_are_split_by_source_token_and_units_are_read_by_erasure():
    model, tokenizer = pair = tiny.decoder("llama", attn_implementation="eager")
    ids = tokenizer(PROMPTS[1])["input_ids"]
    seen = plain_ffn.Pass(model, ids)
    direction = seen.direction(40, contrast=77)
    units, _ = seen.layers[2].critical(direction, 4)
    _, gradient, _ = plain_step(seen, 2, units, direction)
    table = ffn_chain(pair, PROMPTS[1], 2, 1, k=4, targets=40, contrast=77).dropna(subset="source")
    weights = seen.model(torch.tensor([ids]), output_attentions=True).attentions
    assert table["kind"].value_counts().to_dict() == {"unit": 5, "head": 5}
    for edge in table.itertuples():
        layer = seen.layers[edge.source_layer]
        if edge.kind == "unit":
            scores = seen.erasure(layer, [(-1, edge.source)], gradient)
            spelled = [tokenizer.decode([token]) for token in scores.topk(5).indices]
            assert [
                a == b for a, b in zip(edge.tokens, spelled, strict=True) if b.isascii() and b
            ].count(False) == 0
            continue
        values = next(call for call in layer.calls if call.name.endswith("v_proj")).output
        value = values[0, edge.source_position].view(2, 8)[edge.source // 2]
        out = layer.block.module.self_attn.o_proj.weight.view(32, 4, 8)[:, edge.source]
        weight = weights[edge.source_layer][0, edge.source, -1, edge.source_position]
        assert edge.value == pytest.approx((weight * gradient @ out @ value).item(), rel=2e-3)
        assert edge.tokens == [tokenizer.decode([ids[edge.source_position]])]


def test_it_starts_at_the_most_helpful_layer_and_its_units_can_be_ablated():
    pair = tiny.decoder("qwen2_moe")
    lens = ffn_lens(pair, PROMPTS, centre=True)
    best = lens.loc[lens.groupby("item")["contribution"].idxmax()]
    first = ffn_chain(pair, PROMPTS, depth=1).drop_duplicates("item")
    for column in ("layer", "units", "experts"):
        assert first[column].tolist() == best[column].tolist()
    assert ablate(pair, "abc", ffn_chain(pair, "abc", 2, 1, edges=3)).loc[0, "units_ablated"] == 3


def test_what_it_cannot_trace_is_refused():
    with pytest.raises(TwinlensError, match="does not trace through an encoder-decoder"):
        ffn_chain(tiny.encoder_decoder("t5"), "a")
    with pytest.raises(TwinlensError, match="layer is 3, and the last is 2"):
        ffn_chain(tiny.decoder("llama"), "a", 3)
