"""The Transformers model inside whatever the user has wrapped it in."""

from typing import Any

from torch import nn
from torch.nn.parallel import DistributedDataParallel
from transformers import PreTrainedModel

from twinlens.errors import TwinlensError
from twinlens.models.copying import users_hooks

# These act through the PEFT model's own `forward`, and not through the weights alone.
ROUTED_ADAPTERS = ("ADAPTION_PROMPT", "POLY", "XLORA")


def unwrapped(model: nn.Module) -> PreTrainedModel:
    """Take off `torch.compile`, data parallelism and PEFT. Adapters stay inside their layers.

    Compiled blocks are replaced in place, so `model` must be a private copy.
    """
    while not isinstance(model, PreTrainedModel):
        model = _inside(model)
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if _is_compiled(child):
                setattr(parent, name, _inside(child))
    for config in getattr(model, "peft_config", {}).values():
        refuse_unless_in_weights(config)
    return model


def refuse_unless_in_weights(adapter: Any) -> None:
    """Refuse a PEFT config whose adapter no merged model stands for."""
    kind = adapter.peft_type.value
    if adapter.is_prompt_learning:
        fault = "adds virtual tokens"
    elif kind in ROUTED_ADAPTERS or getattr(adapter, "alora_invocation_tokens", None):
        fault = "acts on each prompt in its own way"
    else:
        return
    raise TwinlensError(
        f"This model's PEFT adapter ({kind}, {type(adapter).__name__}) {fault}, which the lenses "
        "cannot follow. Use an adapter that can be merged, such as LoRA, or the base model alone."
    )


def _inside(wrapper: Any) -> nn.Module:
    name = type(wrapper).__name__
    if _is_compiled(wrapper):
        del wrapper.__dict__["forward"]  # the compiler's, and not a hook of the user's
        inner = wrapper._orig_mod
    elif isinstance(wrapper, nn.DataParallel | DistributedDataParallel):
        inner = wrapper.module
    elif type(wrapper).__module__.startswith("peft."):
        for config in wrapper.peft_config.values():
            refuse_unless_in_weights(config)
        inner = wrapper.get_submodule("base_model" if "base_model" in wrapper._modules else "model")
    else:
        raise TwinlensError(
            f"A {name} is not a Transformers model, and may change its output in any way. "
            "Give the Transformers model that is inside it."
        )
    if users_hooks(wrapper):
        raise TwinlensError(
            f"The {name} around this model has a hook of its own. Put it on the model inside."
        )
    return inner


def _is_compiled(module: nn.Module) -> bool:
    return "_orig_mod" in dict(module.named_children())
