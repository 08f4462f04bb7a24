"""The self-check: the lens's own encoder and decoder, against the model as a user calls it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import GenerationConfig

from twinlens.decoder.decoder import Decoder
from twinlens.decoder.encoder import Encoder, encoder_layers, final_norm, top_site
from twinlens.decoder.families import Family
from twinlens.decoder.inputs import Batch, ModelInputs
from twinlens.decoder.probes import probe_for
from twinlens.decoder.settings import GenerationSettings
from twinlens.decoder.threads import Share
from twinlens.errors import TwinlensError
from twinlens.models.checks import check_once, require_finite, tolerance
from twinlens.models.inspection import model_name
from twinlens.models.sites import Site, visiting

STEPS = 4
# What a generation config says about tokens. The rest controls length, repetition and sampling.
TOKEN_SETTINGS = (
    "decoder_start_token_id",
    "bos_token_id",
    "eos_token_id",
    "pad_token_id",
    "forced_bos_token_id",
    "suppress_tokens",
    "begin_suppress_tokens",
    "use_cache",
)
MISREADINGS = (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError)


def check_encoder(model: Any, family: Family, *, sublayers: bool) -> None:
    """Refuse a model whose encoder is not laid out as its family's."""
    faults = partial(_encoder_faults, family=family, sublayers=sublayers)
    check_once(model, (family, sublayers), partial(_refuse_faults, model, family, faults))


def check_top_layer(
    model: Any, family: Family, inputs: ModelInputs, settings: GenerationSettings, *, fast: bool
) -> None:
    """Refuse a model whose own `generate` has other logits, or another prefix, than the lens."""
    for task in inputs.tasks:
        prefix = inputs.prefix(0, task)
        config = _users_config(model, inputs.generate_options(0, task))
        faults = partial(
            _top_faults, family=family, config=config, prefix=prefix, settings=settings, fast=fast
        )
        key = family, repr(config), tuple(prefix), repr(replace(settings, max_new_tokens=0)), fast
        check_once(model, key, partial(_refuse_faults, model, family, faults))


def _refuse_faults(model: Any, family: Family, faults: Any) -> None:
    failure = f"{model_name(model)} fails the DecoderLens self-check, so it would be misread"
    try:
        fault = next(faults(*probe_for(model, family)), None)
    except torch.OutOfMemoryError:
        raise
    except MISREADINGS as error:
        raise TwinlensError(f"{failure}: {error}") from error
    if fault:
        raise TwinlensError(f"{failure}: {fault}.")


def _encoder_faults(model: Any, batch: Batch, family: Family, sublayers: bool) -> Iterator[str]:
    encoder = Encoder(model, family, [top_site(model, family)])
    layers = encoder_layers(encoder.model, family)
    sites = {}
    for number, layer in enumerate(layers):
        sites[number, "input"] = Site(layer, "input")
        sites[number, "output"] = Site(layer, "output")
        if sublayers:
            sites[number, "attention"] = Site(layer.get_submodule(family.attention), "output")
            sites[number, "sum"] = Site(layer.get_submodule(family.norm_after_attention), "input")
    seen: dict[tuple[int, str], Tensor] = {}
    with visiting((site, partial(seen.__setitem__, name)) for name, site in sites.items()):
        top = encoder.encode(batch)[:, 0]

    if _differ(final_norm(model, family)(seen[len(layers) - 1, "output"]), top, model):
        yield "its encoder does not end as its family's does"
    for number in range(len(layers)):
        if number and _differ(seen[number, "input"], seen[number - 1, "output"], model):
            yield f"something changes the states between encoder layers {number} and {number + 1}"
        if sublayers:
            after_attention = seen[number, "input"] + seen[number, "attention"]
            if _differ(seen[number, "sum"], after_attention, model):
                yield f"encoder layer {number + 1} does not add its attention as its family's do"


def _top_faults(
    model: Any,
    batch: Batch,
    family: Family,
    config: GenerationConfig,
    prefix: list[int],
    settings: GenerationSettings,
    fast: bool,
) -> Iterator[str]:
    tokens, expected = _own_steps(model, batch, config)
    own_prefix = tokens[0, : 1 - STEPS].tolist()
    if own_prefix != prefix:
        yield f"its own `generate` starts with the tokens {own_prefix}, and the lens with {prefix}"
    for step, scores in enumerate(expected):
        if set(scores.isneginf().nonzero()[:, 0].tolist()) != set(settings.suppressed_at(step)):
            yield "its own `generate` forces or suppresses other tokens than the lens"
    allowed = ~expected.isneginf()
    require_finite(expected[allowed], model)

    if not family.speech:  # so that masking is checked too
        batch = replace(
            batch,
            features=pad(batch.features, (0, 2)),
            attention_mask=pad(batch.attention_mask, (0, 2)),
        )
    states = Encoder(model, family, [top_site(model, family)]).encode(batch)[:, 0]
    attention_mask = batch.attention_mask.to(model.device)
    decoder = Decoder(model, family, settings, fast=fast)
    logits = decoder.forced_logits(states, attention_mask, tokens)[0, -STEPS:]
    if _differ(logits[allowed], expected[allowed], model):
        yield "its decoder gives other logits for the lens's top layer than for its own encoder"
    if decoder.parts is None:
        return
    stepper = decoder.stepper(states, attention_mask, Share())
    hidden = torch.cat([stepper.step(token[:, None])[0] for token in tokens.T])[-STEPS:]
    if _differ(decoder.parts.logits(hidden)[allowed], expected[allowed], model):
        yield "the fast loop gives other logits than the model"
    if decoder.pick is None:
        return
    picked = decoder.pick(hidden[1:], settings.suppressed)
    shortfall = expected[1:].amax(1) - expected[1:].gather(1, picked[:, None])[:, 0]
    if not shortfall.max() <= 2 * tolerance(model) * expected[allowed].abs().max():
        yield "the fast loop picks other tokens than the model"


def _own_steps(model: Any, batch: Batch, config: GenerationConfig) -> tuple[Tensor, Tensor]:
    """The tokens that `generate` fed its decoder, and (steps, vocabulary) scores where it chose.

    Scores are compared, since tokens alone would hide small faults and trip on ties.
    """
    seen: list[tuple[Tensor, Tensor]] = []

    def record(tokens: Tensor, scores: Tensor) -> Tensor:
        if (~scores.isneginf()).sum() == 1:  # a forced token, and so part of the prefix
            return scores
        seen.append((tokens, scores.clone()))
        # An early end, or one token over and over, would leave self-attention unchecked.
        unwanted = torch.cat([tokens[0], tokens.new_tensor(config.eos_token_id).flatten()])
        return scores.index_fill(1, unwanted, -torch.inf)

    features = batch.features.to(model.device)
    features = features.to(model.dtype) if features.is_floating_point() else features
    model.generation_config = config
    model.generate(features, logits_processor=[record], max_new_tokens=STEPS + 1)
    return seen[STEPS - 1][0], torch.cat([scores for _, scores in seen[:STEPS]])


def _users_config(model: Any, options: dict[str, Any]) -> GenerationConfig:
    own = model.generation_config
    kept = {name: getattr(own, name) for name in TOKEN_SETTINGS}
    kept["bad_words_ids"] = [words for words in own.bad_words_ids or [] if len(words) == 1] or None
    return GenerationConfig(**kept | options)


def _differ(found: Tensor, expected: Tensor, model: Any) -> bool:
    error = (found.to(expected.device) - expected).abs().max()
    return not error <= tolerance(model) * expected.abs().max()
