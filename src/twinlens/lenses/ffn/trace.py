"""One forward pass, split into what each part adds to the target's logit (Eq. 1, 2 and 4)."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from twinlens.lenses.ffn.anatomy import Anatomy, Layer
from twinlens.lenses.ffn.passage import Ids, Passage
from twinlens.models.checks import require_finite
from twinlens.models.sites import Site

Record = dict[tuple[str, int], Tensor]  # by name and layer, at the last token


@dataclass(frozen=True)
class Trace:
    """Contributions are in logits. `centred` ones are less the vocabulary's mean logit."""

    target: Tensor  # (items,), and so on
    logit: Tensor
    centred_logit: Tensor
    embedding: Tensor
    bias: Tensor
    entropy: Tensor
    top_probability: Tensor
    margin: Tensor
    attention: Tensor  # (items, layers), and so on
    contribution: Tensor
    centred_contribution: Tensor
    residual: Tensor  # (items, layers, width)
    units: Tensor  # (items, layers, kept), largest first
    unit_contributions: Tensor


def trace(
    anatomy: Anatomy, prompts: Sequence[Ids], targets: list[int], kept_units: int
) -> tuple[Trace, Passage]:
    """A target of -1 stands for the model's own first token."""
    passage, rest = Passage.after_shared_start(anatomy, prompts)
    with recording(anatomy, len(prompts)) as record:
        normed = passage.feed(rest)
    return decompose(anatomy, record, normed, targets, kept_units), passage


@contextmanager
def recording(anatomy: Anatomy, items: int) -> Iterator[Record]:
    record: Record = {}

    def keep(name: str, layer: int, values: Tensor) -> None:
        last = values.reshape(items, -1, values.shape[-1])[:, -1]
        record[name, layer] = last.to(torch.float32, copy=True)

    with ExitStack() as hooks:
        watch = hooks.enter_context
        watch(Site(anatomy.layers[0].block, "input").visit(partial(keep, "embedding", 0)))
        watch(Site(anatomy.final_norm.module, "input").visit(partial(keep, "final", 0)))
        for index, layer in enumerate(anatomy.layers):
            ffn_entry = layer.norm.module if layer.norm else layer.gate_module
            watch(Site(layer.attention_write, "output").visit(partial(keep, "attention", index)))
            watch(Site(ffn_entry, "input").visit(partial(keep, "residual", index)))
            watch(Site(layer.down, "input").visit(partial(keep, "activations", index)))
            watch(Site(layer.down, "output").visit(partial(keep, "ffn", index)))
        yield record


def decompose(
    anatomy: Anatomy, record: Record, normed: Tensor, targets: list[int], kept_units: int
) -> Trace:
    logits = anatomy.logits(normed)
    require_finite(logits, anatomy.model)
    predicted, given = logits.argmax(1), torch.tensor(targets, device=logits.device)
    target = torch.where(given < 0, predicted, given)
    logit = logits.gather(1, target[:, None])[:, 0]
    probabilities = anatomy.capped(logits).softmax(1)
    first, second = probabilities.topk(2).values.T

    head, final = anatomy.head, record["final", 0]
    rows = head.weight[target.to(head.weight.device)].float()
    direction = logit_direction(anatomy, rows, final)
    mean_direction = logit_direction(anatomy, anatomy.mean_unembedding, final)
    bias = (rows * anatomy.final_norm.bias.to(rows.device)).sum(1)
    if head.bias is not None:
        bias += head.bias[target.to(bias.device)]

    by_layer: dict[str, list[Tensor]] = {}
    for index, layer in enumerate(anatomy.layers):
        activations, raw = record["activations", index], record["ffn", index]
        towards, mean = (
            d.to(raw.device) * anatomy.write_scale for d in (direction, mean_direction)
        )
        written = layer.post_norm.module(raw).float() if layer.post_norm else raw
        largest = unit_contributions(layer, activations, raw, towards).topk(kept_units)
        measured = {
            "attention": (record["attention", index] * towards).sum(1),
            "contribution": (written * towards).sum(1),
            "centred_contribution": (written * (towards - mean)).sum(1),
            "residual": record["residual", index],
            "units": largest.indices,
            "unit_contributions": largest.values,
        }
        for name, values in measured.items():
            by_layer.setdefault(name, []).append(values.cpu())

    by_item = {
        "target": target,
        "logit": logit,
        "centred_logit": logit - logits.mean(1),
        "embedding": (record["embedding", 0].to(direction.device) * direction).sum(1),
        "bias": bias * anatomy.logit_scale,
        "entropy": torch.special.entr(probabilities).sum(1),
        "top_probability": first,
        "margin": first - second,
    }
    return Trace(
        **{name: values.cpu() for name, values in by_item.items()},
        **{name: torch.stack(values, 1) for name, values in by_layer.items()},
    )


def logit_direction(anatomy: Anatomy, rows: Tensor, final: Tensor) -> Tensor:
    """u: what a write to the residual stream is dotted with, to give its share of a logit."""
    norm = anatomy.final_norm
    return norm.fold_into(rows.to(final.device)) / norm.scale(final) * anatomy.logit_scale


def unit_contributions(layer: Layer, activations: Tensor, raw: Tensor, direction: Tensor) -> Tensor:
    """α_m · ⟨v_m, u⟩ for every unit m. A norm after the FFN is part of v_m."""
    if layer.post_norm:
        direction = layer.post_norm.fold_into(direction) / layer.post_norm.scale(raw)
    return activations * (direction @ layer.values.float())
