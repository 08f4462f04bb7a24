"""A model's modules, copied around the same weights, so that a lens never touches the user's.

torch has no public way to list a module's hooks, so this file is the one that reads them.
"""

import copy
from collections.abc import Callable
from functools import partial, wraps
from types import MethodType
from typing import Any, TypeVar, cast

from torch import nn
from transformers import PreTrainedConfig

Module = TypeVar("Module", bound=nn.Module)
HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks")
# Hooks from these only watch, or move tensors between devices.
HARMLESS_HOOKS = ("transformers.", "accelerate.", "twinlens.models.")


def private_copy(model: Module, *, keep_hooks: bool = True) -> Module:
    """New modules and configs that share the model's tensors. It takes next to no memory.

    Hooks, modes and kernels can then be set on the copy while other threads use the model.
    """
    copies = {id(module): object.__new__(type(module)) for module in model.modules()}
    configs: dict[int, Any] = {}

    def copied(value: Any) -> Any:
        if isinstance(value, nn.Module):
            return copies.get(id(value), value)
        if isinstance(value, dict | set):
            return value.copy()
        if isinstance(value, PreTrainedConfig):
            return copy.deepcopy(value, configs)
        if isinstance(value, MethodType):
            return MethodType(value.__func__, copied(value.__self__))
        if isinstance(value, partial):
            return wraps(value)(partial(value.func, *map(copied, value.args), **value.keywords))
        if callable(value) and hasattr(value, "_torchdynamo_orig_callable"):
            return copied(value.__wrapped__)  # a compiled `forward`
        return value

    for module in model.modules():
        attributes = {name: copied(value) for name, value in vars(module).items()}
        attributes["_modules"] = {name: copied(child) for name, child in module._modules.items()}
        attributes.pop("_compiled_call_impl", None)  # left by `module.compile()`
        for table in HOOK_TABLES:
            hooks = attributes[table]
            for key, hook in list(hooks.items()):
                if keep_hooks or _is_harmless(hook):
                    hooks[key] = _called_with(module, hook)
                else:
                    del hooks[key]
        vars(copies[id(module)]).update(attributes)
    root = copies[id(model)]
    copies.clear()  # `copied` refers to itself, and would keep them until a garbage collection
    return cast(Module, root)


def users_hooks(module: nn.Module) -> list[Callable[..., Any]]:
    """The user's hooks that run when this module is called, and any `forward` put over its own."""
    tables = [getattr(module, table) for table in HOOK_TABLES]
    tables += [getattr(nn.modules.module, f"_global{table}") for table in HOOK_TABLES]
    hooks = [hook for table in tables for hook in table.values() if not _is_harmless(hook)]
    forward = vars(module).get("forward")
    if forward and not hasattr(module, "_hf_hook") and not _is_plain_forward(module, forward):
        hooks.append(forward)
    return hooks


def _is_harmless(hook: Callable[..., Any]) -> bool:
    return str(getattr(hook, "__module__", "")).startswith(HARMLESS_HOOKS)


def _is_plain_forward(module: nn.Module, forward: Callable[..., Any]) -> bool:
    """Whether it is the class's own, or one of the kernels that compute the same."""
    if getattr(forward, "__func__", None) is type(module).forward:
        return True
    return getattr(forward, "__module__", None) == "twinlens.models.kernels"


def _called_with(module: nn.Module, hook: Callable[..., Any]) -> Callable[..., Any]:
    """A hook may look its module up in a table, so it is still given the user's own."""

    @wraps(hook, updated=())
    def call(_: nn.Module, *arguments: Any) -> Any:
        return hook(module, *arguments)

    return call
