"""Every part of a model that can be changed, by stack, kind and layer, whatever its family."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from twinlens.causes.components import Component
from twinlens.decoder.layout import run_encoder, stack_of
from twinlens.errors import TwinlensError
from twinlens.lm.anatomy import Anatomy
from twinlens.lm.edits import Part, mean_embedding
from twinlens.lm.ffns import NO_EXPERT
from twinlens.lm.model import LanguageModel, Request
from twinlens.lm.prompts import questions_after_encoder, questions_of
from twinlens.lm.query import Question
from twinlens.lm.self_check import checked_anatomy
from twinlens.lm.tokens import speller, text_tokenizer
from twinlens.models.inspection import depends_on_batch, model_name
from twinlens.models.model import Model, ModelSource, as_model
from twinlens.models.sites import Site, Visit, visiting
from twinlens.models.weights import shape_of
from twinlens.tables.audio import RATE

# In an encoder-decoder, the layers that mix the heads' outputs and the units' activations.
HEADS_OUT = ("o", "o_proj", "out_proj")
UNITS_OUT = ("wo", "fc2", "down_proj")
SPECTRA_RATE = 100  # frames a second


class PartName(NamedTuple):
    stack: str  # encoder or decoder
    kind: str  # unit, head or cross_head; or a whole stream: residual, attention or ffn
    layer: int


class Span(NamedTuple):
    """What a table calls a position: a token, or a second of sound."""

    label: str
    tokens: range


Visits = list[tuple[PartName, list[Visit]]]


def of_stack(visits: Visits, stack: str) -> list[Visit]:
    return [visit for name, own in visits if name.stack == stack for visit in own]


class Stacks:
    """A model's parts, and passes through them. `anatomy` is its decoder's, if that has one."""

    def __init__(self, model: Model, network: PreTrainedModel, anatomy: Anatomy | None) -> None:
        self.model, self.network, self.anatomy = model, network, anatomy
        self.tokenizer = text_tokenizer(model.tokenizer)
        self.spell = speller(self.tokenizer)
        self.has_encoder: bool = network.config.is_encoder_decoder
        self.runs_alone = depends_on_batch(network)
        self.input_stack = "encoder" if self.has_encoder else "decoder"
        if anatomy and not self.has_encoder:
            self.parts = dict(_parts_of_anatomy(anatomy))
        else:
            self.parts = dict(_parts_by_name(network, "encoder", network.get_encoder()))
            decoder = getattr(network, "decoder", None) or network.get_decoder()
            self.parts |= _parts_by_name(network, "decoder", decoder)

    def questions(self, request: Request) -> Iterable[Question]:
        if self.anatomy:
            return questions_of(request, LanguageModel(self.model, self.anatomy))
        return questions_after_encoder(request, self.model, self.network)

    def named(self, *kinds: str, encoder_layer: int | None = None) -> list[PartName]:
        """The parts of these kinds that the answer can depend on, from the bottom up."""
        names = [name for name in self.parts if name.kind in kinds]
        if encoder_layer is None:
            return names
        return [
            name
            for name in names
            if name.stack == "decoder" or name.layer < encoder_layer + (name.kind == "residual")
        ]

    def spans(self, question: Question, decoder_ids: list[int]) -> dict[str, list[Span]]:
        """Each stack's positions."""

        def of_tokens(ids: list[int]) -> list[Span]:
            return [Span(self.spell(token), range(at, at + 1)) for at, token in enumerate(ids)]

        if not (encoded := question.encoded):
            return {"decoder": of_tokens(decoder_ids)}
        if not encoded.features.is_floating_point():
            return {
                "encoder": of_tokens(encoded.features.tolist()),
                "decoder": of_tokens(decoder_ids),
            }
        rate = SPECTRA_RATE if encoded.features.ndim == 2 else RATE
        length, seconds = len(encoded.states), float(encoded.columns["end"])
        edges = [*range(math.ceil(seconds)), seconds]
        frames = [
            min(length, round(edge * length * rate / encoded.features.shape[-1])) for edge in edges
        ]
        labels = [f"{start:g}–{round(end, 1):g} s" for start, end in pairwise(edges)] + ["silence"]
        spans = map(Span, labels, starmap(range, pairwise([*frames, length])))
        return {
            "encoder": [span for span in spans if span.tokens],
            "decoder": of_tokens(decoder_ids),
        }

    def number_of(self, component: Component) -> tuple[PartName, int]:
        """Its part, and its number there. A mixture's units are numbered through its experts."""
        name = PartName(component.stack, component.kind, component.layer)
        if name not in self.parts:
            depth = sum(own[:2] == name[:2] for own in self.parts)
            raise TwinlensError(f"units has layer {name.layer}; this model has {depth}.")
        number = component.index if 0 <= component.index < self.parts[name].count else None
        if self.has_experts(name) and self.anatomy:
            ffn = self.anatomy.layers[name.layer].ffn
            number = ffn.unit_number(component.expert, component.index)
        if number is None:
            where = f" in expert {component.expert}" * (component.expert != NO_EXPERT)
            if self.has_experts(name) and not where:
                where = " outside its experts. Give the column 'experts' too"
            raise TwinlensError(
                f"Layer {name.layer} of this model has no {name.kind} {component.index}{where}."
            )
        return name, number

    def columns_of(self, name: PartName, number: int) -> dict[str, Any]:
        """The reverse of `number_of`, as a row's columns."""
        columns: dict[str, Any] = {
            "kind": name.kind,
            "stack": name.stack,
            "layer": name.layer,
            "index": number,
        }
        if self.has_experts(name) and self.anatomy:
            ffn = self.anatomy.layers[name.layer].ffn
            expert, index = ffn.expert_and_index(torch.tensor(number))
            columns |= {"index": int(index), "expert": int(expert)}
        return columns

    def encode(self, features: Tensor, visits: Sequence[Visit], layer: int | None) -> Tensor:
        """(rows, positions, width): the states that the decoder reads, from a layer or the top."""
        encoder = self.network.get_encoder()
        blocks, kept = stack_of(encoder)[1], list[Tensor]()
        if layer is not None and layer < len(blocks):  # it takes the top's place in the final norm
            lifted = (
                (Site(blocks[layer], "input"), kept.append),
                (Site(blocks[-1], "output"), lambda _: kept[0]),
            )
            visits = [*visits, *lifted]
        with visiting(visits):
            return run_encoder(self.network, encoder, features, torch.ones_like(features))[0]

    def states_of(self, question: Question, visits: Visits) -> Tensor:
        """(1, positions, width). The encoder runs again only if some of the visits are to it."""
        assert question.encoded
        if not (in_encoder := of_stack(visits, "encoder")):
            return question.encoded.states[None]
        layer = question.columns.get("encoder_layer")
        return self.encode(question.encoded.features[None], in_encoder, layer)

    def decode(
        self, ids: Tensor, states: Tensor | None, visits: Sequence[Visit], last: int
    ) -> Tensor:
        """(rows, last, vocabulary): the logits after each row's `last` tokens."""
        ids = ids.to(self.network.device)
        with visiting(visits):
            if self.anatomy and states is None:
                normed = self.anatomy.body(input_ids=ids, use_cache=False)[0][:, -last:]
                return self.anatomy.unembedding.capped(self.anatomy.unembedding.logits(normed))
            output = self.network(
                encoder_outputs=BaseModelOutput(states), decoder_input_ids=ids, use_cache=False
            )
        return output.logits[:, -last:].float()

    def blanking(self, positions: Sequence[int]) -> list[Visit]:
        """Visits that put the mean embedding in the place of these tokens of the input."""

        def blank(mean: Tensor, embedded: Tensor) -> Tensor:
            places = torch.tensor(positions, device=embedded.device)
            return embedded.index_copy(
                1, places, mean.to(embedded).expand(len(embedded), len(places), -1)
            )

        means = self._mean_embeddings.items() if positions else ()
        return [(Site(table, "output"), partial(blank, mean)) for table, mean in means]

    @cached_property
    def _mean_embeddings(self) -> dict[nn.Module, Tensor]:
        """Gemma 4 looks each token up a second time, for every layer."""
        stack = (
            self.anatomy.body
            if self.anatomy and not self.has_encoder
            else self.network.get_encoder()
        )
        first = getattr(stack, "embed_tokens", None) or self.network.get_input_embeddings()
        tables = filter(None, [first, getattr(stack, "embed_tokens_per_layer", None)])
        return {table: mean_embedding(table) for table in tables}

    def has_experts(self, name: PartName) -> bool:
        return bool(self.anatomy and self.anatomy.has_experts and name[:2] == ("decoder", "unit"))


@contextmanager
def model_stacks(source: ModelSource, request: Request) -> Iterator[Stacks]:
    model = as_model(source, **request.loading)
    if model.has_encoder:
        with model.prepared(_with_any_anatomy) as (network, anatomy):
            yield Stacks(model, network, anatomy)
    else:
        with model.prepared(checked_anatomy) as anatomy:
            yield Stacks(model, anatomy.model, anatomy)


def _with_any_anatomy(network: PreTrainedModel) -> tuple[PreTrainedModel, Anatomy | None]:
    """A decoder that norms after each block has no direct effects, and can still be patched."""
    try:
        anatomy = checked_anatomy(network)
    except TwinlensError:
        return network, None
    return anatomy.model, anatomy


def _parts_of_anatomy(anatomy: Anatomy) -> Iterator[tuple[PartName, Part]]:
    streams = {"residual": "block_input", "attention": "attention", "ffn": "ffn_output"}
    for index, layer in enumerate(anatomy.layers):
        for kind, site in streams.items():
            yield PartName("decoder", kind, index), Part.at(layer.sites[site])
        for kind in ("head", "unit"):
            yield PartName("decoder", kind, index), Part.of(layer, kind)


def _parts_by_name(
    network: PreTrainedModel, stack: str, half: nn.Module
) -> Iterator[tuple[PartName, Part]]:
    for index, block in enumerate(stack_of(half)[1]):
        children = [
            (name, child, own) for own in block.modules() for name, child in own.named_children()
        ]
        attentions = [(child, own) for name, child, own in children if name in HEADS_OUT]
        downs = [child for name, child, _ in children if name in UNITS_OUT]
        if len(downs) != 1 or len(attentions) != (1 if stack == "encoder" else 2):
            raise TwinlensError(
                f"Cannot find the heads and units of {model_name(network)}: layer {index} of its "
                f"{stack} is not attention followed by one FFN. `decoder_lens` can read it."
            )
        yield PartName(stack, "residual", index), Part.at(Site(block, "input"))
        yield PartName(stack, "attention", index), Part.at(Site(attentions[0][0], "output"))
        yield PartName(stack, "ffn", index), Part.at(Site(downs[0], "output"))
        for kind, (heads_out, attention) in zip(("head", "cross_head"), attentions, strict=False):
            sizes = vars(attention)
            count = sizes.get("n_heads") or shape_of(heads_out)[1] // sizes["head_dim"]
            yield PartName(stack, kind, index), Part.at(Site(heads_out, "input"), count)
        yield (
            PartName(stack, "unit", index),
            Part.at(Site(downs[0], "input"), shape_of(downs[0])[1]),
        )
