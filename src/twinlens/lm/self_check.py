"""The self-check: the lens's own path, held against the model as the user would call it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import torch
from torch import Tensor
from transformers import PreTrainedModel

from twinlens.decoder.halves import Halves
from twinlens.errors import TwinlensError
from twinlens.lm.anatomy import Anatomy
from twinlens.lm.passes import Batch, Record, own_logits, record
from twinlens.lm.query import Query, Question
from twinlens.lm.structure import Layout, Misfit, made_up_states, read_layout
from twinlens.models.attention import use_grouped_attention
from twinlens.models.checks import check_once, require_finite, tolerance
from twinlens.models.copying import private_copy
from twinlens.models.inspection import depends_on_batch, has_hooks, model_name
from twinlens.models.kernels import use_cpu_kernels
from twinlens.models.sites import Site, Visit

# Sixteenths of the vocabulary. They share a prefix and differ in length, as real batches do.
PROBES = ([2, 5, 7, 11, 3, 9, 14, 6], [2, 5, 13])
# What a module raises when it is not the kind of thing that it was taken for.
MISREADINGS = (AssertionError, AttributeError, IndexError, RuntimeError, TypeError, ValueError)


def checked_anatomy(model: PreTrainedModel) -> Anatomy:
    """The parts of a copy that runs fast, once it has been seen to agree with the model.

    A hook can do anything on any prompt. So a hooked model is left as it is, and whoever runs it
    calls `check` on each real query.
    """
    with _refusing(model):
        if has_hooks(model):
            return Anatomy(model, read_layout(model))
        fast = private_copy(model)
        use_cpu_kernels(fast)
        if not model.config.is_encoder_decoder:
            use_grouped_attention(fast)
        layout, runs_alone = check_once(model, partial(_proven_layout, fast, model))
        anatomy = Anatomy(fast, layout)
    anatomy.runs_alone = runs_alone
    return anatomy


def _proven_layout(fast: PreTrainedModel, model: PreTrainedModel) -> tuple[Layout, bool]:
    """And whether its prompts must run alone, as they do where padding would change them."""
    layout = read_layout(model)
    anatomy = Anatomy(fast, layout)
    probes = _probes(anatomy)
    if not anatomy.runs_alone:
        with suppress(Misfit, *MISREADINGS):
            _check(anatomy, probes, model)
            return layout, False
    _check(anatomy, probes[:1], model)
    if not (anatomy.has_encoder or depends_on_batch(model)):
        _check(anatomy, probes[:1], model, fed=len(probes[0].ids) - 1)  # as it writes
    return layout, True


@contextmanager
def _refusing(model: PreTrainedModel, advice: str = "") -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (Misfit, KeyError, *MISREADINGS) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        if isinstance(error, KeyError):
            cause = f"the module that should give its {error} is never called"
        if model.config.is_encoder_decoder:
            with suppress(TwinlensError):
                Halves(private_copy(model))
                advice += " The DecoderLens can read it."
        message = f"{model_name(model)} fails the FFN Lens self-check: {cause}.{advice}"
        raise TwinlensError(message) from error


def check(anatomy: Anatomy, queries: Sequence[Query]) -> None:
    """Refuse a hooked model unless every identity that the lens rests on holds on these queries."""
    advice = (
        " The lens can follow a hook on a whole block or on attention, and one that adds a "
        "vector to an FFN's output. To zero units, use `twinlens.ablate`."
    )
    with _refusing(anatomy.model, advice):
        _check(anatomy, queries, anatomy.model)


def _check(
    anatomy: Anatomy, queries: Sequence[Query], model: PreTrainedModel, fed: int = 0
) -> None:
    logits = torch.cat([own_logits(model, query) for query in queries])
    require_finite(logits, model)
    seen = _record(anatomy, queries, fed=fed)
    if fault := _logits_fault(anatomy, seen, logits) or _layers_fault(anatomy, queries, seen):
        raise Misfit(fault)


def _probes(anatomy: Anatomy) -> list[Query]:
    states = made_up_states(anatomy.model)[0] if anatomy.has_encoder else None
    prompts = [[part * anatomy.unembedding.vocabulary // 16 for part in own] for own in PROBES]
    return [Question(0, ids, encoder_states=states).query() for ids in prompts]


def _record(
    anatomy: Anatomy, queries: Sequence[Query], visits: Sequence[Visit] = (), fed: int = 0
) -> Record:
    """The first `fed` tokens go through the model in a pass of their own."""
    sites = [
        layer.sites
        | {"ffn_input": layer.ffn_input}
        | {"block_output": Site(layer.block, "output", before_hooks=True)}
        for layer in anatomy.layers
    ]
    batch = Batch(anatomy, queries)
    if fed:
        batch.feed([row[:fed] for row in batch.pending])
        batch.pending = [row[fed:] for row in batch.pending]
    return record(batch, queries, sites, visits)


def _logits_fault(anatomy: Anatomy, seen: Record, logits: Tensor) -> str | None:
    unembedding = anatomy.unembedding
    ours = unembedding.capped(unembedding.logits(unembedding.norm(seen.final)))
    gap = (ours - logits.to(ours.device)).abs().max()
    if not gap <= tolerance(anatomy.model) * ours.abs().max():
        return f"its own logits are up to {gap:.3g} away from those of its residual stream"
    return None


def _layers_fault(anatomy: Anatomy, queries: Sequence[Query], whole: Record) -> str | None:
    def near(ours: Tensor, own: Tensor) -> bool:
        gap = (ours - own.to(ours.device)).norm(dim=-1)
        return bool((gap <= tolerance(anatomy.model) * ours.norm(dim=-1) + 1e-6).all())

    for index, (layer, seen) in enumerate(zip(anatomy.layers, whole.layers, strict=True)):
        # What a hook does to the stream between two blocks is one more write.
        after = seen["block_output"] if anatomy.is_hooked else whole.block_outputs[index]
        reach_above = anatomy.layers[index + 1].reach if anatomy.layers[index + 1 :] else 1
        writes = layer.writes(seen)
        if not near(seen["block_input"] * layer.reach + sum(writes.values()), after * reach_above):
            return f"layer {index}'s attention and FFN do not sum to what it adds to the stream"
        # Where attention and the FFN run side by side, both read the block's input.
        attended = (writes["attention"] + writes.get("cross_attention", 0)) / layer.reach
        streams = seen["block_input"] + attended, seen["block_input"]
        if not any(near(stream, seen["residual"]) for stream in streams):
            return f"what goes into the FFN's norm in layer {index} is not the residual stream"
        from_heads, post_norm = layer.heads_output(seen["heads"]), layer.attention_post_norm
        from_heads = post_norm(from_heads) if post_norm else from_heads
        if not anatomy.is_hooked and not near(from_heads, seen["attention"]):
            return f"the heads of layer {index} do not sum to what its attention writes"
        if not near(layer.normed(seen["residual"]), seen["ffn_input"]):
            return f"the FFN's norm in layer {index} does not give that FFN's input"
        activity = layer.ffn.activity(seen)
        if not near(layer.ffn.run(seen["ffn_input"]).activations, activity.activations):
            return f"the keys of layer {index} do not give its activations"
        from_units = layer.ffn.output(activity)
        if anatomy.is_hooked and not near(from_units, seen["ffn_output"]):
            from_units += _added_by_hooks(anatomy, queries, index)
        if not near(from_units, seen["ffn_output"]):
            return f"the units of layer {index} do not sum to its FFN's output"
    return None


def _added_by_hooks(anatomy: Anatomy, queries: Sequence[Query], index: int) -> Tensor:
    """What is left of an FFN's output, beside its bias, when all its units are zeroed."""
    ffn = anatomy.layers[index].ffn
    seen = _record(anatomy, queries, ffn.visits(torch.zeros_like)).layers[index]
    activity = ffn.activity(seen)
    activity.activations.zero_()
    return seen["ffn_output"] - ffn.output(activity)
