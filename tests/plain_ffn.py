"""The FFN Lens written the slow, obvious way: one item and one layer at a time."""

import copy

import scipy.linalg
import torch

from twinlens.lenses.ffn.families import family_of


def ffn_lens(model, ids, k, keys="gate", target=None):
    """Contributions come from autograd in float64, so no norm convention is taken on trust."""
    model, family = copy.deepcopy(model).double(), family_of(model.config)
    body = model.get_submodule(family.body)
    blocks, final_norm = getattr(body, family.layers), body.get_submodule(family.final_norm)
    seen, hooks = {}, []

    def watch(name, module):
        def keep(_, inputs, output):
            seen[name] = [
                x.reshape(-1, x.shape[-1])[-1].detach().clone() for x in (inputs[0], output)
            ]

        hooks.append(module.register_forward_hook(keep))

    norms = [
        next((getattr(block, n) for n in family.ffn_norms if getattr(block, n, None)), None)
        for block in blocks
    ]
    watch("final", final_norm)
    for index, block in enumerate(blocks):
        watch(("down", index), block.get_submodule(family.down))
        watch(("entry", index), norms[index] or block.get_submodule(family.gate))
    logits = model(input_ids=torch.tensor([ids])).logits[0, -1]
    for hook in hooks:
        hook.remove()
    target = int(logits.argmax()) if target is None else target
    head, config = model.get_output_embeddings(), model.config
    scale = getattr(config, "logit_scale", 1) / getattr(config, "logits_scaling", 1)
    scale *= getattr(config, "residual_multiplier", 1)
    direction = scale * _held_linear(final_norm, seen["final"][0]).T @ head.weight[target]

    for index, block in enumerate(blocks):
        (activations, raw), residual = seen["down", index], seen["entry", index][0]
        towards, written = direction, raw
        if family.post_norm:
            post_norm = block.get_submodule(family.post_norm)
            towards, written = _held_linear(post_norm, raw).T @ direction, post_norm(raw)
        per_unit = activations * (
            towards @ _jacobian(block.get_submodule(family.down), activations)
        )
        units = per_unit.argsort(descending=True)[:k]

        gate, up = (_jacobian(block.get_submodule(p), residual) for p in (family.gate, family.up))
        gate, up = gate[: len(activations)][units], up[-len(activations) :][units]
        rows = {"gate": gate, "raw": gate, "up": up, "both": torch.cat([gate, up])}[keys]
        if keys != "raw" and norms[index]:
            rows = rows @ _held_linear(norms[index], residual)
        basis = torch.tensor(scipy.linalg.orth(rows.detach().T, rcond=1e-6))
        yield {
            "target": target,
            "contribution": float((written @ direction).detach()),
            "units": units.tolist(),
            "token_ids": head(final_norm(basis @ basis.T @ residual)).topk(5).indices.tolist(),
        }


def _jacobian(linear, like):
    return torch.autograd.functional.jacobian(linear, like, vectorize=True)


def _held_linear(norm, point):
    """The matrix that the norm is at this point, when its scale is held still."""
    width = len(point)
    centres = torch.allclose(norm(point + 1), norm(point), atol=1e-4)
    centring = torch.eye(width, dtype=point.dtype) - centres / width
    slope = (norm(point) - norm(torch.zeros_like(point))) / (centring @ point)
    return (slope[:, None] * centring).detach()
