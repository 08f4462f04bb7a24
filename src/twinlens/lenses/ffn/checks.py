"""The self-check that a model is built as the lens takes it to be."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from twinlens.errors import TwinlensError
from twinlens.lenses.ffn.anatomy import Anatomy, Layer
from twinlens.lenses.ffn.trace import decompose, recording
from twinlens.models.checks import tolerance
from twinlens.models.inspection import model_name

_checked: WeakKeyDictionary[Any, torch.dtype] = WeakKeyDictionary()


def checked_anatomy(model: Any) -> Anatomy:
    anatomy = Anatomy(model)
    if _checked.get(model) != model.dtype:
        _check(anatomy)
        _checked[model] = model.dtype
    return anatomy


def _check(anatomy: Anatomy) -> None:
    model = anatomy.model
    probe = torch.tensor([[2, 5, 7, 11]], device=model.device) * anatomy.vocabulary // 16
    with recording(anatomy, 1) as record:
        own = model(input_ids=probe, use_cache=False).logits[0, -1].float().cpu()
    normed = anatomy.final_norm.module(record["final", 0].to(model.dtype))
    parts = decompose(anatomy, record, normed, [int(own.argmax())], 1)

    terms = torch.cat([parts.embedding, parts.bias, parts.attention[0], parts.contribution[0]])
    total, logit = anatomy.capped(terms.sum()), own.max()
    if not (total - logit).abs() <= tolerance(model) * terms.norm().clamp_min(logit.abs()):
        raise _failure(model, f"contributions sum to {total:.4f}, but its logit is {logit:.4f}")
    for index, layer in enumerate(anatomy.layers):
        if not _norm_is_understood(layer, record["residual", index], model):
            raise _failure(model, f"the FFN's norm in layer {index} is not of the expected kind")


def _norm_is_understood(layer: Layer, residual: Tensor, model: Any) -> bool:
    if not (norm := layer.norm):
        return True
    ours = norm.centred(residual) / norm.scale(residual) * norm.gain + norm.bias
    return bool(
        (ours - norm.module(residual.to(model.dtype))).norm() <= tolerance(model) * ours.norm()
    )


def _failure(model: Any, cause: str) -> TwinlensError:
    return TwinlensError(f"{model_name(model)} fails the FFN Lens self-check: {cause}.")
