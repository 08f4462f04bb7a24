"""Where an encoder keeps its layers and norms, found by watching one pass over a probe.

Nothing is known by name. Each finding is an exact identity between tensors of that pass.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from twinlens.errors import TwinlensError
from twinlens.models.checks import require_finite
from twinlens.models.copying import private_copy

Place = tuple[str, Literal["input", "output"]]  # a module's path in the encoder, and its side


class NotUnderstood(Exception):
    """A part of a model that the lens would misread."""


class EncoderSite(NamedTuple):
    """The residual stream after the embedding (layer 0), or after a layer's attention or FFN."""

    layer: int
    name: str


class ModuleCall(NamedTuple):
    path: str
    module: nn.Module
    given: Tensor
    returned: Tensor


@dataclass(frozen=True)
class EncoderLayout:
    places: dict[EncoderSite, Place]  # from the bottom up
    final_norm: str | None  # the paper's f. Post-norm encoders have none.
    # Multiply-adds up to each site: for each position, and for each pair of positions.
    work: dict[EncoderSite, tuple[float, float]]
    width: int
    speech: bool
    output_type: type[ModelOutput]

    @property
    def top(self) -> EncoderSite:
        return next(reversed(self.places))

    def sites(self, layers: Sequence[int] | None, *, sublayers: bool) -> list[EncoderSite]:
        """The sites of those layers, or of all, from the bottom up."""
        top = self.top.layer
        if layers and max(layers) > top:
            raise TwinlensError(f"This model has layers 0 to {top}, so {layers} cannot be read.")
        if sublayers and not self.has_sublayers:
            raise TwinlensError(
                "This encoder's layers are not an attention block and then an FFN, each added "
                "to the residual stream. Leave out sublayers."
            )
        named = [site for site in self.places if sublayers or site.name != "attention"]
        return [site for site in named if not layers or site.layer in layers]

    @property
    def has_sublayers(self) -> bool:
        return len(self.places) == 2 * self.top.layer + 1

    def work_saved(self, site: EncoderSite, positions: int) -> float:
        """The share of the encoder's arithmetic on one input that comes after the site."""
        done, total = (self.work[at][0] + positions * self.work[at][1] for at in (site, self.top))
        return 1 - done / total


def run_encoder(
    network: PreTrainedModel, encoder: nn.Module, features: Tensor, attention_mask: Tensor
) -> ModelOutput:
    """Call a copy of the network's encoder. Sound is never padded, so only text is masked."""
    features = features.to(network.device)
    if features.is_floating_point():
        return encoder(**{network.main_input_name: features.to(network.dtype)}, return_dict=True)
    attention_mask = attention_mask.to(features)
    return encoder(input_ids=features, attention_mask=attention_mask, return_dict=True)


def stack_of(half: nn.Module) -> tuple[str, nn.ModuleList]:
    """An encoder's or decoder's layers, and their path: the list that holds the most weights."""
    lists = [(path, part) for path, part in half.named_modules() if isinstance(part, nn.ModuleList)]
    if not lists:
        raise NotUnderstood(f"its {type(half).__name__} has no list of layers")
    return max(lists, key=lambda found: sum(weight.numel() for weight in found[1].parameters()))


def read_layout(network: PreTrainedModel, probe: Tensor) -> EncoderLayout:
    """The layout of a network that has none of the user's hooks."""
    encoder = private_copy(network.get_encoder())
    calls: list[ModuleCall] = []  # in the order that they end
    with ExitStack() as hooks:
        for path, module in _outer_modules(encoder):
            record = partial(_record, calls, path)
            hooks.enter_context(module.register_forward_hook(record, with_kwargs=True))
        output = run_encoder(network, encoder, probe[None], torch.ones(1, len(probe)))
    states = output.last_hidden_state.cpu()
    require_finite(states, network)
    _, positions, width = states.shape

    stack_path, stack = stack_of(encoder)
    layers = [call for call in calls if any(call.module is layer for layer in stack)]
    if len(layers) != len(stack):
        raise NotUnderstood(f"its encoder does not run each of its `{stack_path}` once")
    first = next(at for at, call in enumerate(calls) if call.path.startswith(f"{stack_path}."))
    each_position, each_pair = _products(calls[:first]) / positions, 0.0
    embedding = EncoderSite(0, "embedding")
    places: dict[EncoderSite, Place] = {embedding: (layers[0].path, "input")}
    work = {embedding: (each_position, each_pair)}
    for number, layer in enumerate(layers, 1):
        if number > 1 and not _equal(layer.given, layers[number - 2].returned):
            raise NotUnderstood(f"something changes the states before encoder layer {number}")
        inside = [call for call in calls if call.path.startswith(f"{layer.path}.")]
        # Attention scores, and then mixes, as many features as its first projection gives.
        each_pair += 2 * next((c.returned.shape[-1] for c in inside if _fan_in(c.module)), 0)
        if found := _after_attention(layer, inside):
            site = EncoderSite(number, "attention")
            places[site], earlier = found
            work[site] = each_position + _products(earlier) / positions, each_pair
        each_position += _products(inside) / positions
        site = EncoderSite(number, "ffn")
        places[site], work[site] = (layer.path, "output"), (each_position, each_pair)

    final_norm = _final_norm(calls, layers[-1].returned, states)
    return EncoderLayout(places, final_norm, work, width, probe.is_floating_point(), type(output))


def _final_norm(calls: list[ModuleCall], last: Tensor, states: Tensor) -> str | None:
    if _equal(last, states):
        return None
    for call in calls:
        if _is_a("Norm", call) and _equal(call.given, last) and _equal(call.returned, states):
            return call.path
    raise NotUnderstood("what follows its encoder's last layer is more than a norm")


def _after_attention(
    layer: ModuleCall, inside: list[ModuleCall]
) -> tuple[Place, list[ModuleCall]] | None:
    """Where the residual stream lies between attention and the FFN, and the calls before it."""
    for at, norm in enumerate(inside):
        earlier, later = inside[:at], inside[at + 1 :]
        follows_attention = any(_is_a("Attention", call) for call in earlier)
        if _is_a("Norm", norm) and follows_attention and _is_sum(norm.given, layer.given, earlier):
            if _is_sum(layer.returned, norm.given, later):  # pre-norm: the residual goes round it
                return (norm.path, "input"), earlier
            if any(_is_sum(call.given, norm.returned, later) for call in later):
                return (norm.path, "output"), earlier
    return None


def _is_sum(total: Tensor, residual: Tensor, calls: list[ModuleCall]) -> bool:
    """Whether `total` is the residual plus what one of those calls returned."""
    writes = [call.returned for call in calls if call.returned.shape == residual.shape]
    return any(_equal(total, residual + write) for write in writes)


def _equal(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first.float(), second.float())


def _is_a(kind: str, call: ModuleCall) -> bool:
    return kind in type(call.module).__name__


def _products(calls: list[ModuleCall]) -> int:
    return sum(call.returned.numel() * _fan_in(call.module) for call in calls)


def _fan_in(module: nn.Module) -> int:
    """The multiply-adds for each output of a linear layer or convolution. Other modules have 0."""
    if isinstance(module, nn.Conv1d):
        return module.weight[0].numel()
    return getattr(module, "in_features", 0)


def _outer_modules(module: nn.Module, path: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Every module below this one, but for the adapters inside a linear layer."""
    for name, child in module.named_children():
        yield path + name, child
        if not _fan_in(child):
            yield from _outer_modules(child, f"{path}{name}.")


def _record(
    calls: list[ModuleCall],
    path: str,
    module: nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    output: Any,
) -> None:
    given = args[0] if args else kwargs.get("hidden_states")
    returned = output[0] if isinstance(output, tuple | ModelOutput) else output
    if isinstance(given, Tensor) and isinstance(returned, Tensor):
        calls.append(ModuleCall(path, module, given.cpu().clone(), returned.cpu().clone()))
