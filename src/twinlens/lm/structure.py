"""Finding a language model's parts, from its modules and from what one pass sends through them.

No family is listed. What is found here is a guess, which the self-check then proves or refuses.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput
from transformers.pytorch_utils import Conv1D

from twinlens.models.attention import use_eager_attention
from twinlens.models.copying import private_copy

PROBE_TOKENS = 5
MISMATCH = 0.05  # past which a guess at an FFN's activations is wrong, and not merely rounded

Rows = tuple[str, slice]  # a linear layer's path, and some of its outputs


class Misfit(Exception):
    """A part of a model that the lens cannot follow. The message names it."""


@dataclass(frozen=True)
class DenseLayout:
    gate: Rows
    up: Rows | None  # an ungated FFN has none
    activation: str | None  # None for a SiLU that is no module
    down: str


@dataclass(frozen=True)
class Write:
    """Something that a block adds to the residual stream."""

    output: str  # the module that returns it
    norm: str | None  # which it then goes through


@dataclass(frozen=True)
class BlockLayout:
    """Paths of modules, from the model. A mixer is attention, or whatever takes its place."""

    block: str
    width: int
    mixer: str
    mixer_out: str  # its last projection, which mixes any heads
    heads: int  # 0 in a mixer that gives no attention weights
    writes: dict[str, Write]  # attention, and any cross_attention or layer_embedding
    ffn_norm: str | None
    ffn_input: str
    dense: DenseLayout | None  # beside experts, the one that all tokens share
    experts: str | None
    experts_used: int
    shared_gate: str | None
    ffn_write: Write


@dataclass(frozen=True)
class Layout:
    body: str  # in an encoder-decoder, the decoder
    blocks: list[BlockLayout]
    final_norm: str
    logit_scale: float


@dataclass(frozen=True, eq=False)
class Call:
    """One call of a module. Its first input and output are each (tokens, features)."""

    path: str
    module: nn.Module
    input: Tensor
    output: Tensor
    heads: int
    choices: int  # for each token, in a second input: the experts that it uses

    @property
    def parent(self) -> str:
        return self.path.rpartition(".")[0]

    def is_in(self, path: str) -> bool:
        return self.path.startswith(f"{path}.")

    def __str__(self) -> str:
        return f"{self.path} ({type(self.module).__name__})"


def read_layout(model: PreTrainedModel) -> Layout:
    """Raises `Misfit` where the model is not a stack of blocks that add to one residual stream."""
    model = private_copy(model, keep_hooks=False)
    use_eager_attention(model)
    calls, logits = _probe(model)

    blocks = _blocks(model, calls)
    has_encoder = model.config.is_encoder_decoder
    layouts = [
        _block_layout(block, [call for call in calls if call.is_in(block.path)], has_encoder)
        for block in blocks
    ]
    after = calls[calls.index(blocks[-1]) + 1 :]
    norm = next((call for call in after if _is_norm(call.module)), None)
    head = next((call for call in after if call.module is model.get_output_embeddings()), None)
    if norm is None or head is None or head.input.shape != norm.output.shape:
        raise Misfit("its last block is not followed by a norm and then an unembedding")
    body = next(call for call in after if blocks[0].is_in(call.path))
    return Layout(body.path, layouts, norm.path, _logit_scale(model, norm, head, logits))


def _probe(model: PreTrainedModel) -> tuple[list[Call], Tensor]:
    """Every module's calls on a few tokens, in the order that they end, and the logits."""
    calls: list[Call] = []
    inputs: list[Tensor] = []

    def enter(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        inputs.append(_first_tensor([*args, kwargs.get("hidden_states")]))

    def leave(path: str, module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        outputs = output if isinstance(output, tuple | list) else [output]
        maps = [own for own in outputs[1:2] if isinstance(own, Tensor) and own.ndim == 4]
        heads = maps[0].shape[1] if maps and maps[0].shape[2] == PROBE_TOKENS else 0
        choices = _first_tensor(args[1:2]).shape[1]
        calls.append(Call(path, module, inputs.pop(), _first_tensor(outputs), heads, choices))

    config = model.config.get_text_config(decoder=True)
    ids = torch.arange(2, 2 + PROBE_TOKENS, device=model.device)[None] * config.vocab_size // 16
    given: dict[str, Any] = {"input_ids": ids}
    if model.config.is_encoder_decoder:
        given = {
            "decoder_input_ids": ids,
            "encoder_outputs": BaseModelOutput(made_up_states(model)),
        }
    with ExitStack() as hooks:
        for path, module in _parts(model):
            hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(partial(leave, path)))
        return calls, model(**given, use_cache=False).logits[0]


def made_up_states(model: PreTrainedModel) -> Tensor:
    """(1, tokens, width), in place of an encoder's output."""
    width = getattr(model.get_encoder(), "config", model.config).hidden_size
    states = torch.randn(1, 7, width, generator=torch.Generator().manual_seed(0))
    return states.to(model.device, model.dtype)


def _parts(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Its modules, without the insides that an adapter gives a linear layer, a norm or experts."""
    for name, child in module.named_children():
        yield prefix + name, child
        if not (_is_linear(child) or _is_norm(child) or _is_experts(child)):
            yield from _parts(child, f"{prefix}{name}.")


def _blocks(model: PreTrainedModel, calls: list[Call]) -> list[Call]:
    """The calls of the largest list of modules that the pass goes through."""
    parents = {call.parent: model.get_submodule(call.parent) for call in calls}
    stacks = {path: own for path, own in parents.items() if isinstance(own, nn.ModuleList)}
    if not stacks:
        raise Misfit("it has no list of blocks")
    path = max(stacks, key=lambda path: len(list(stacks[path].modules())))
    blocks = [call for call in calls if call.parent == path]
    if [block.module for block in blocks] != list(stacks[path]):
        raise Misfit(f"it does not run each block of {path} once, in order")
    return blocks


def _block_layout(block: Call, calls: list[Call], has_encoder: bool) -> BlockLayout:
    if len(block.output) > PROBE_TOKENS:
        streams = len(block.output) // PROBE_TOKENS
        raise Misfit(f"{block} mixes {streams} residual streams, so no write goes to the logits")
    if _norm_before(block.output, calls):
        raise Misfit(f"{block} norms the residual stream itself, so its writes do not add up")

    # What a module writes leaves by the last of its linear layers.
    last = {call.parent: call for call in calls if _is_linear(call.module)}
    exits = [call for call in last.values() if call.output.shape == block.output.shape]
    dense = {down: layout for down in exits if (layout := _dense_layout(down, calls))}
    experts = [call for call in calls if _is_experts(call.module)]
    if not dense and not experts:
        raise Misfit(f"{block} has no FFN whose units are each a function of their own keys")

    shared, shared_gate = next(iter(dense.values()), None), None
    if experts:
        ffn_in = ffn_out = next((call for call in calls if call.path == experts[0].parent), block)
        inside = [call for call in calls if call.is_in(ffn_in.path)]
        is_one = ffn_in is not block and all(down in inside for down in dense)
        gates = [call for call in inside if _is_linear(call.module) and call.output.shape[1] == 1]
        shared_gate = gates[0].path if gates and shared else None
    else:
        assert shared is not None
        ffn_out, inside, is_one = next(iter(dense)), list(dense), True
        key = next(call for call in calls if call.path == shared.gate[0])
        ffn_in = next((call for call in calls if call.path == key.parent), key)
    if len(dense) > 1 or len(experts) > 1 or not is_one:
        raise Misfit(f"{block} has several FFNs side by side")

    exits = [call for call in exits if call not in inside]
    others = [call for call in exits if call.parent == block.path]
    mixers = [call for call in exits if call not in others]
    mixers = [call for call in mixers if not any(_is_part(call, of) for of in mixers)]
    if len(mixers) != 1 + has_encoder:
        raise Misfit(f"{block} has {len(mixers)} mixers of tokens, and not {1 + has_encoder}")
    mixer = next(call for call in calls if call.path == mixers[0].parent)
    names = ["attention", *["cross_attention"] * has_encoder, "layer_embedding"]
    return BlockLayout(
        block=block.path,
        width=block.output.shape[1],
        mixer=mixer.path,
        mixer_out=mixers[0].path,
        heads=mixer.heads,
        writes={
            name: _write(call, calls) for name, call in zip(names, mixers + others, strict=False)
        },
        ffn_norm=_norm_before(ffn_in.input, calls),
        ffn_input=ffn_in.path,
        dense=shared,
        experts=experts[0].path if experts else None,
        experts_used=experts[0].choices if experts else 0,
        shared_gate=shared_gate,
        ffn_write=_write(ffn_out, calls),
    )


def _dense_layout(down: Call, calls: list[Call]) -> DenseLayout | None:
    """Of the ways in which the layers before `down` could give its input, the one that does."""
    units = down.input.shape[1]
    before = [call for call in calls[: calls.index(down)] if call.parent == down.parent]
    halves = slice(units), slice(units, None), slice(0, None, 2), slice(1, None, 2)
    cuts = {units: [slice(None)], 2 * units: halves}
    keys: list[tuple[tuple[str, slice] | None, Tensor]] = [
        ((call.path, rows), call.output[:, rows])
        for call in before
        if _is_linear(call.module) and len(call.output) == len(down.input)
        for rows in cuts.get(call.output.shape[1], [])
    ]
    guesses = []
    for (gate, gated), (up, raised) in permutations([*keys, (None, down.input.new_ones(()))], 2):
        if gate is None:
            continue
        modules = [
            call for call in before if not _is_linear(call.module) and _same(call.input, gated)
        ]
        activations: dict[str | None, Tensor] = {
            call.path: call.output for call in modules if not _is_norm(call.module)
        }
        for activation, activated in (activations or {None: nn.functional.silu(gated)}).items():
            gap = (activated * raised - down.input).norm()
            guesses.append((float(gap), DenseLayout(gate, up, activation, down.path)))
    gap, best = min(guesses, key=lambda guess: guess[0], default=(torch.inf, None))
    return best if gap <= MISMATCH * down.input.norm() else None


def _write(call: Call, calls: list[Call]) -> Write:
    """The outermost module that returns this output, since a user's hook on it is part of it."""
    outermost = [own for own in calls if call.is_in(own.path) and _same(own.output, call.output)]
    norms = [own for own in calls if _is_norm(own.module) and _same(own.input, call.output)]
    return Write([call, *outermost][-1].path, norms[0].path if norms else None)


def _norm_before(states: Tensor, calls: list[Call]) -> str | None:
    norms = [call for call in calls if _is_norm(call.module) and _same(call.output, states)]
    return norms[-1].path if norms else None


def _logit_scale(model: PreTrainedModel, norm: Call, head: Call, logits: Tensor) -> float:
    """Some families scale what goes into the unembedding, and some what comes out."""

    def ratio(scaled: Tensor, plain: Tensor) -> float:
        scaled, plain = scaled.cpu().double(), plain.cpu().double()
        return float((scaled * plain).sum() / (plain * plain).sum())

    scale = ratio(head.input, norm.output)
    is_capped = getattr(model.config.get_text_config(decoder=True), "final_logit_softcapping", None)
    if is_capped or hasattr(model, "final_logits_bias"):
        return scale
    if logits.shape != head.output.shape:
        raise Misfit(f"its logits are not those of {head}")
    return scale * ratio(logits, head.output)


def _is_part(call: Call, of: Call) -> bool:
    return call.parent != of.parent and call.is_in(of.parent)


def _is_linear(module: nn.Module) -> bool:
    return not _is_experts(module) and (
        isinstance(module, Conv1D) or hasattr(module, "in_features")
    )


def _is_norm(module: nn.Module) -> bool:
    name = type(getattr(module, "original_module", module)).__name__  # inside any adapter
    return "Norm" in name and not any(map(_is_linear, module.modules()))


def _is_experts(module: nn.Module) -> bool:
    bare = getattr(module, "get_base_layer", lambda: module)()
    return isinstance(getattr(bare, "down_proj", None), Tensor) and hasattr(bare, "gate_up_proj")


def _first_tensor(values: Any) -> Tensor:
    """A copy, since a model may go on to change it in place."""
    tensors = [own.real for own in values if isinstance(own, Tensor) and own.ndim > 1]
    return tensors[0].flatten(0, -2).to(torch.float32, copy=True) if tensors else torch.empty(0, 0)


def _same(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first, second.to(first.device))
