"""The DecoderLens as a careful researcher would write it, on the library's `generate`."""

from transformers import GenerationConfig, GenerationMixin
from transformers.modeling_outputs import BaseModelOutput

from benchmarks.workloads import NEW_TOKENS


def normed_states(encoder, final_norm, **inputs):
    *inner, top = encoder(**inputs, output_hidden_states=True).hidden_states
    return [*map(final_norm, inner), top]


def on_texts(model, tokenizer, texts, final_norm, **options):
    inputs = tokenizer(texts, padding=True, return_tensors="pt").to(model.device)
    states = normed_states(model.get_encoder(), final_norm, **inputs)
    mask = inputs["attention_mask"]
    return layer_by_layer(model, tokenizer, states, attention_mask=mask, **options)


def layer_by_layer(model, tokenizer, states, new_tokens=NEW_TOKENS, num_beams=1, **inputs):
    """One batched `generate` a layer. Outputs come item by item, as the lens's do."""
    own = model.generation_config
    kept = "suppress_tokens", "begin_suppress_tokens", "eos_token_id", "decoder_start_token_id"
    tokens = {name: getattr(own, name) for name in kept}
    config = GenerationConfig(max_new_tokens=new_tokens, num_beams=num_beams, **tokens)
    columns = [
        GenerationMixin.generate(
            model,
            encoder_outputs=BaseModelOutput(last_hidden_state=layer),
            generation_config=config,
            **inputs,
        )
        for layer in states
    ]
    rows = zip(*columns, strict=True)
    plain = getattr(tokenizer, "tokenizer", tokenizer)
    # The lens shows <unk>, unless that is also the end token.
    hidden = set(plain.all_special_ids) - {plain.unk_token_id} | {plain.eos_token_id}
    shown = ([int(id_) for id_ in ids if int(id_) not in hidden] for row in rows for ids in row)
    return [plain.decode(ids).strip() for ids in shown]
