"""The self-check: the lens's own path, held against the model as the user would call it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from twinlens.errors import TwinlensError
from twinlens.lm.anatomy import MISFITS, Anatomy, Layer, misfit
from twinlens.lm.families import family_of
from twinlens.lm.passes import Batch, Record, Seen, own_logits, record
from twinlens.lm.query import Query, Question
from twinlens.models.attention import use_grouped_attention
from twinlens.models.checks import check_once, require_finite, tolerance
from twinlens.models.copying import private_copy
from twinlens.models.inspection import has_hooks, model_name
from twinlens.models.kernels import use_cpu_kernels
from twinlens.models.sites import Site, Visit

# Sixteenths of the vocabulary. They share a prefix and differ in length, as real batches do.
PROBES = ([2, 5, 7, 11], [2, 5, 13])


def checked_anatomy(model: Any) -> Anatomy:
    """The parts of a copy that runs fast, once it has been seen to agree with the model.

    A hook can do anything on any prompt. So a hooked model is left as it is, and whoever runs it
    calls `check` on each real query.
    """
    if has_hooks(model):
        return Anatomy(model)
    fast = private_copy(model)
    use_cpu_kernels(fast)
    if not model.config.is_encoder_decoder:
        use_grouped_attention(fast)
    anatomy = Anatomy(fast)

    def check_probes() -> None:
        probes = _probes(anatomy)
        for queries in [[probe] for probe in probes] if anatomy.runs_alone else [probes]:
            check(anatomy, queries, model)

    check_once(model, family_of(model.config), check_probes)
    return anatomy


def check(anatomy: Anatomy, queries: Sequence[Query], model: Any) -> None:
    """Refuse the model unless every identity that the lens rests on holds on these queries."""
    try:
        logits = torch.cat([own_logits(model, query) for query in queries])
        require_finite(logits, model)
        seen = _record(anatomy, queries)
        fault = _logits_fault(anatomy, seen, logits) or _layers_fault(anatomy, queries, seen)
    except KeyError as error:
        raise misfit(model, f"the module that should give its {error} is never called") from error
    except MISFITS as error:
        if anatomy.is_hooked or isinstance(error, torch.OutOfMemoryError):
            raise
        raise misfit(model, error) from error
    if fault:
        advice = (
            " The lens can follow a hook on a whole block or on attention, and one that adds a "
            "vector to an FFN's output. To zero units, use `twinlens.ablate`."
        )
        raise TwinlensError(
            f"{model_name(model)} fails the FFN Lens self-check: {fault}."
            + (advice if anatomy.is_hooked else "")
        )


def _probes(anatomy: Anatomy) -> list[Query]:
    states = None
    if anatomy.has_encoder:
        states = torch.randn(5, anatomy.width, generator=torch.Generator().manual_seed(0))
        states = states.to(anatomy.model.device, anatomy.model.dtype)
    prompts = [[part * anatomy.unembedding.vocabulary // 16 for part in own] for own in PROBES]
    return [Question(0, ids, encoder_states=states).query() for ids in prompts]


def _record(anatomy: Anatomy, queries: Sequence[Query], visits: Sequence[Visit] = ()) -> Record:
    sites = [
        layer.sites
        | {"ffn_input": layer.ffn_input}
        | {"block_output": Site(layer.block, "output", before_hooks=True)}
        for layer in anatomy.layers
    ]
    return record(Batch(anatomy, queries), queries, sites, visits)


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
        writes = _attention_write(layer, seen) + layer.ffn_write(seen["ffn_output"])
        if not near(seen["block_input"] + writes, after):
            return f"layer {index}'s attention and FFN do not sum to what it adds to the stream"
        # Where attention and the FFN run side by side, both read the block's input.
        streams = seen["block_input"] + _attention_write(layer, seen), seen["block_input"]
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


def _attention_write(layer: Layer, seen: Seen) -> Tensor:
    return (seen["attention"] + seen.get("cross_attention", 0)) * layer.write_scale


def _added_by_hooks(anatomy: Anatomy, queries: Sequence[Query], index: int) -> Tensor:
    """What is left of an FFN's output, beside its bias, when all its units are zeroed."""
    ffn = anatomy.layers[index].ffn
    seen = _record(anatomy, queries, ffn.visits(torch.zeros_like)).layers[index]
    activity = ffn.activity(seen)
    activity.activations.zero_()
    return seen["ffn_output"] - ffn.output(activity)
