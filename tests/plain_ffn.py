"""The FFN Lens written the slow, obvious way: one prompt at a time, by autograd in float64.

It knows no module's path. It finds each part by what that part does in a forward pass.
"""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import scipy.linalg
import torch
from transformers.modeling_outputs import BaseModelOutput
from transformers.pytorch_utils import Conv1D

DENSE_UNITS = (48, 128)  # in the tiny models, and the size of nothing else there
SHARED = -1


@dataclass
class Call:
    name: str
    module: Any
    inputs: tuple
    output: Any


def in_float64(model):
    model = copy.deepcopy(model).double()
    model.config._experts_implementation = "eager"
    return model


def logits_of(model, ids, states=None):
    """(tokens, vocabulary), as the model gives them."""
    ids = torch.tensor([ids])
    if states is None:
        return model(input_ids=ids).logits[0]
    encoded = BaseModelOutput(states[None].to(model.dtype))
    return model(encoder_outputs=encoded, decoder_input_ids=ids).logits[0]


def calls_in(model, ids, states=None):
    """Every module's call, in the order that they end, and the logits."""
    calls, hooks = [], []
    for name, module in model.named_modules():

        def keep(module, inputs, output, name=name):
            first = output[0] if isinstance(output, tuple) else output
            copied = first.clone() if isinstance(first, torch.Tensor) else first
            calls.append(Call(name, module, inputs, copied))

        hooks.append(module.register_forward_hook(keep))
    logits = logits_of(model, ids, states)
    for hook in hooks:
        hook.remove()
    return calls, logits


def is_norm(call):
    return "Norm" in type(call.module).__name__


def is_linear(call):
    return isinstance(call.module, torch.nn.Linear | Conv1D)


def matrix(linear):
    return linear.weight.T if isinstance(linear, Conv1D) else linear.weight


def same(first, second):
    return first.numel() == second.numel() and torch.equal(first.flatten(), second.flatten())


def held_linear(norm, point):
    """The matrix that the norm is at this point, when its scale is held still."""
    point, width = point.detach(), len(point)
    centres = torch.allclose(norm(point + 1), norm(point), atol=1e-4)
    centring = torch.eye(width, dtype=point.dtype) - centres / width
    slope = (norm(point) - norm(torch.zeros_like(point))) / (centring @ point)
    return (slope[:, None] * centring).detach()


class Layer:
    """One block's calls, at one position."""

    def __init__(self, block, calls, position, write_scale):
        self.block, self.position, self.write_scale = block, position, write_scale
        self.calls = calls = [call for call in calls if call.name.startswith(f"{block.name}.")]
        linears = [call for call in calls if is_linear(call)]
        self.experts = next((c for c in calls if c.name.endswith(".experts")), None)
        self.down = next((c for c in linears if c.inputs[0].shape[-1] in DENSE_UNITS), None)
        if self.down:
            units = self.down.inputs[0].shape[-1]
            self.into = [c for c in linears if c.output.shape[-1] == units]
            self.into = self.into or [c for c in linears if c.output.shape[-1] == 2 * units]
        self.entry = (self.experts or self.into[0]).inputs[0]
        norms = [call for call in calls if is_norm(call)]
        self.norm = next((c for c in norms if same(c.output, self.entry)), None)
        whole = self.experts and self.experts.name.rpartition(".")[0]
        self.output = (
            next(c for c in calls if c.name == whole).output if whole else self.down.output
        )
        self.post_norm = next((c for c in norms if same(c.inputs[0], self.output)), None)
        self.residual = self.at(self.norm.inputs[0] if self.norm else self.entry).detach()

    def at(self, values):
        return values.reshape(-1, values.shape[-1])[self.position]

    @property
    def write(self):
        return self.at(self.post_norm.output if self.post_norm else self.output) * self.write_scale

    def activations(self, inputs):
        """By (expert, unit): each unit's activation on an input, and its value vector."""
        found = {}
        if self.experts:
            _, chosen, weights = self.experts.inputs
            for expert, weight in zip(self.at(chosen).tolist(), self.at(weights), strict=True):
                active, values = self._expert(expert, inputs)
                scaled = active * weight.detach()
                found |= {(expert, m): (scaled[m], values[m]) for m in range(len(active))}
        if self.down:
            gate = next((c for c in self.calls if c.name.endswith("shared_expert_gate")), None)
            active = self._dense(inputs) * (self.at(gate.output).sigmoid().detach() if gate else 1)
            values = matrix(self.down.module).T
            found |= {(SHARED, m): (active[m], values[m]) for m in range(len(active))}
        return found

    def contributions(self, direction, inputs=None):
        """By (expert, unit). `inputs` takes the place of the FFN's own."""
        if self.post_norm:
            direction = held_linear(self.post_norm.module, self.at(self.output)).T @ direction
        found = self.activations(self.at(self.entry) if inputs is None else inputs)
        towards = direction.detach() * self.write_scale
        return {unit: active * (value @ towards) for unit, (active, value) in found.items()}

    def critical(self, direction, k):
        contributions = self.contributions(direction)
        units = sorted(contributions, key=lambda unit: -contributions[unit].item())[:k]
        return units, [contributions[unit].item() for unit in units]

    def normed(self, residual, hold_scale=False):
        if not self.norm:
            return residual
        if not hold_scale:
            return self.norm.module(residual)
        held = held_linear(self.norm.module, self.residual)
        return held @ residual + self.norm.module(torch.zeros_like(residual))

    def push(self, units, direction, residual, hold_scale=False):
        contributions = self.contributions(direction, self.normed(residual, hold_scale))
        return sum(contributions[unit] for unit in units)

    def gradient(self, units, direction, hold_scale=False):
        residual = self.residual.clone().requires_grad_()
        return torch.autograd.grad(self.push(units, direction, residual, hold_scale), residual)[0]

    def keys(self, units, keys):
        sides = {"gate": [0], "raw": [0], "up": [1], "both": [0, 1]}[keys]
        rows = torch.stack([self._matrices(e)[side][m] for side in sides for e, m in units])
        if keys != "raw" and self.norm:
            rows = rows @ held_linear(self.norm.module, self.residual)
        return rows.detach()

    def _matrices(self, expert):
        if expert == SHARED:
            units = self.down.inputs[0].shape[-1]
            return matrix(self.into[0].module)[:units], matrix(self.into[-1].module)[-units:]
        fused = self.experts.module.gate_up_proj[expert]
        return (fused.T[::2], fused.T[1::2]) if self._is_gpt_oss else fused.chunk(2)

    def _dense(self, inputs):
        units = self.down.inputs[0].shape[-1]
        gated = self.into[0].output[..., :units]
        activation = next(c for c in self.calls if c.inputs and same(c.inputs[0], gated)).module
        outputs = torch.cat([call.module(inputs[None])[0] for call in self.into])
        return activation(outputs[:units]) * (outputs[units:] if len(outputs) > units else 1)

    def _expert(self, expert, inputs):
        module = self.experts.module
        if self._is_gpt_oss:
            fused = inputs @ module.gate_up_proj[expert] + module.gate_up_proj_bias[expert]
            return module._apply_gate(fused), module.down_proj[expert]
        gate, up = (module.gate_up_proj[expert] @ inputs).chunk(2)
        return module.act_fn(gate) * up, module.down_proj[expert].T

    @property
    def _is_gpt_oss(self):
        return type(self.experts.module).__name__ == "GptOssExperts"


class Pass:
    """One prompt's forward pass, seen at one position."""

    def __init__(self, model, ids, position=-1, states=None):
        self.model = model = in_float64(model)
        calls, logits = calls_in(model, ids, states)
        self.logits, self.head = logits[position].detach(), model.get_output_embeddings()
        self.final_norm = [call for call in calls if is_norm(call)][-1]
        self.final = self.final_norm.inputs[0][0, position].detach()
        blocks = [c for c in calls if c.name.split(".")[-1].isdigit()]
        blocks = [c for c in blocks if sum(part.isdigit() for part in c.name.split(".")) == 1]
        write_scale = getattr(model.config, "residual_multiplier", 1)
        self.layers = [Layer(block, calls, position, write_scale) for block in blocks]
        into_head = next(call for call in calls if call.module is self.head).inputs[0]
        self.scale = (into_head.norm() / self.final_norm.output.norm()).item()
        self.scale *= getattr(model.config, "logit_scale", 1)
        self.scale /= getattr(model.config, "logits_scaling", 1)

    @cached_property
    def rows(self):
        """Each token's direction u in the residual stream."""
        held = held_linear(self.final_norm.module, self.final)
        return self.scale * self.head.weight.detach() @ held

    @cached_property
    def token_directions(self):
        return torch.nn.functional.normalize(self.rows - self.rows.mean(0), dim=1)

    def direction(self, target, centre=False, contrast=None):
        if contrast is not None:
            return self.rows[target] - self.rows[contrast]
        return self.rows[target] - (self.rows.mean(0) if centre else 0)

    def unembedded(self, residual):
        bias = getattr(self.model, "final_logits_bias", [0])[0]
        return (self.head(self.final_norm.module(residual)) * self.scale + bias).detach()

    def span(self, layer, units, keys):
        basis = torch.tensor(scipy.linalg.orth(layer.keys(units, keys).T, rcond=1e-6))
        return self.unembedded(basis @ basis.T @ layer.residual)

    def erasure(self, layer, units, direction, power=1):
        presence = (self.token_directions @ layer.residual).clamp_min(0)
        return presence**power * (self.token_directions @ layer.gradient(units, direction))


def ffn_lens(seen, k, keys="gate", target=None, reading="weighted", centre=True, contrast=None):
    target = int(seen.logits.argmax()) if target is None else target
    direction = seen.direction(target, centre, contrast)
    for layer in seen.layers:
        units, contributions = layer.critical(direction, k)
        if reading == "span":
            scores = seen.span(layer, units, keys)
        else:
            scores = seen.erasure(layer, units, direction, 2 if reading == "weighted" else 1)
        added = layer.at(layer.block.output) - layer.at(layer.block.inputs[0])
        yield {
            "target": target,
            "contribution": (layer.write @ direction).item(),
            "centred_contribution": (layer.write @ seen.direction(target, True, contrast)).item(),
            "all_attention": ((added - layer.write) @ direction).item(),
            "experts": [expert for expert, _ in units],
            "units": [unit for _, unit in units],
            "unit_contributions": contributions,
            "token_ids": scores.topk(5).indices.tolist(),
            "scores": scores.topk(5).values.tolist(),
        }


def logit_lens(seen, target):
    cap = getattr(seen.model.config, "final_logit_softcapping", None)
    for layer in seen.layers:
        logits = seen.unembedded(layer.at(layer.block.output))
        logits = cap * (logits / cap).tanh() if cap else logits
        yield {
            "rank": logits.argsort(descending=True).tolist().index(target) + 1,
            "probability": logits.softmax(0)[target].item(),
            "token_ids": logits.topk(5).indices.tolist(),
        }


def ablated_logits(model, ids, ablated, states=None):
    """The last token's logits. `ablated` lists (layer, position, expert, unit)."""
    seen = Pass(model, ids, states=states)
    for layer, position, expert, unit in ablated:
        if expert == SHARED:

            def zero(_, inputs, position=position, unit=unit):
                activations = inputs[0].clone()
                activations.view(-1, activations.shape[-1])[position, unit] = 0
                return activations

            seen.layers[layer].down.module.register_forward_pre_hook(zero)
    for layer, position in {(own[0], own[1]) for own in ablated if own[2] != SHARED}:
        without = copy.deepcopy(seen.layers[layer].experts.module)
        without._forward_hooks.clear()
        values = without.down_proj.data
        values = values if seen.layers[layer]._is_gpt_oss else values.mT
        for _, _, expert, unit in [own for own in ablated if own[:2] == (layer, position)]:
            if expert != SHARED:
                values[expert, unit] = 0

        def swap(_, inputs, output, position=position, without=without):
            output[position] = without(*inputs)[position]

        seen.layers[layer].experts.module.register_forward_hook(swap)
    with torch.no_grad():
        return logits_of(seen.model, ids, states)[-1]
