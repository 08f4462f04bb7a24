"""What both lenses' self-checks share."""

from collections.abc import Callable, Hashable
from typing import Any

import torch

from twinlens.errors import TwinlensError
from twinlens.models.inspection import is_plain, is_quantised, model_name

TOLERANCES = {torch.bfloat16: 6e-2, torch.float16: 1e-2}
FLOAT32_TOLERANCE = 5e-4
QUANTISED_TOLERANCE = 6e-2  # some kernels round their inputs too

_passed: set[int] = set()


def check_once(model: Any, key: Hashable, check: Callable[[], None]) -> None:
    """Run a self-check, unless the very same model has passed it under the same `key`.

    Hooks and adapters can change unseen, so a model that has them is checked on every call.
    """
    if not is_plain(model):
        check()
        return
    state = hash((key, model.config.to_json_string(use_diff=False), *map(_state, model.modules())))
    if state not in _passed:
        check()
        _passed.add(state)


def state_of(model: torch.nn.Module) -> int | None:
    """A number that changes with any module, setting or weight. None where that cannot be seen."""
    if not is_plain(model):
        return None
    # torch does not count edits through `.data`, so every weight is read.
    weights = [*model.parameters(), *model.buffers()]
    sums = [weight.detach().sum(dtype=torch.float32) for weight in weights if not weight.is_meta]
    config = model.config.to_json_string(use_diff=False) if hasattr(model, "config") else None
    generation = str(getattr(model, "generation_config", None))
    return hash((config, generation, *map(_state, model.modules()), *map(float, sums)))


def tolerance(model: Any) -> float:
    """The relative error that a self-check allows."""
    if is_quantised(model):
        return QUANTISED_TOLERANCE
    return TOLERANCES.get(model.dtype, FLOAT32_TOLERANCE)


def require_finite(values: torch.Tensor, model: Any) -> None:
    if not values.isfinite().all():
        raise TwinlensError(
            f"{model_name(model)} gave values that are not finite in {model.dtype}. "
            "Use dtype bfloat16 or float32."
        )


def _state(module: torch.nn.Module) -> tuple[Any, ...]:
    """A module's class, its settings, and which tensors it holds."""
    settings = [item for item in vars(module).items() if isinstance(item[1], int | float | str)]
    weights = [(weight.data_ptr(), weight.dtype) for weight in module.parameters(recurse=False)]
    return type(module), tuple(settings), tuple(weights)
