"""Opening a model from an id, a folder or a loaded pair, on the right device."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from twinlens.errors import TwinlensError, warn
from twinlens.models.attention import keep_decoder_causal
from twinlens.models.checkpoints import Accept, read_checkpoint
from twinlens.models.copying import private_copy
from twinlens.models.devices import choose_device, choose_dtype, move_inputs_early
from twinlens.models.inspection import is_quantised
from twinlens.models.unwrapping import unwrapped

ModelSource = str | Path | tuple[Any, Any]


@dataclass(frozen=True)
class Placement:
    """Where a model runs, and which of its files are read. `load` explains each."""

    device: str | None = None
    dtype: str | torch.dtype | None = None
    revision: str | None = None
    allow_pickle: bool = False


def load(
    model: str | Path,
    device: str | None = None,
    dtype: str | torch.dtype | None = None,
    *,
    revision: str | None = None,
    allow_pickle: bool = False,
) -> tuple[Any, Any]:
    """Open a model once, for many calls.

    Args:
        model: A hub id or a folder, of a whole model or of a PEFT adapter.
        device: `cpu`, `cuda` or `cuda:N`. By default a GPU, if there is one.
        dtype: By default float32; on a GPU, bfloat16 if the checkpoint is.
        revision: A branch, tag or commit on the hub.
        allow_pickle: Whether to load weights that are not safetensors, which can run code.

    Returns:
        The (model, tokenizer) pair that every lens takes. For speech, (model, processor).
    """
    if not isinstance(model, str | Path):
        raise TwinlensError(f"model must be a hub id or a folder, not a {type(model).__name__}.")
    return _read(model, lambda config: None, Placement(device, dtype, revision, allow_pickle))


@contextmanager
def opened(source: ModelSource, accept: Accept, placement: Placement) -> Iterator[tuple[Any, Any]]:
    """Yield a private copy of the model, ready for inference, and its tokenizer.

    `accept` is shown the config before any weights are read, and may refuse it.
    """
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        if isinstance(source, str | Path):
            wrapped, tokenizer = _read(source, accept, placement)
            model = unwrapped(wrapped)
        else:
            wrapped, tokenizer = _as_pair(source)
            model = unwrapped(private_copy(wrapped))
            accept(model.config)
            model = _placed(model, placement)
        keep_decoder_causal(model)
        move_inputs_early(model)
        yield model.eval(), tokenizer


def _read(name: str | Path, accept: Accept, placement: Placement) -> tuple[Any, Any]:
    device = choose_device(placement.device)
    dtype = choose_dtype(placement.dtype)
    if placement.revision and Path(name).expanduser().is_dir():
        warn(f"revision has no effect on {name}, which is a folder.")
    return read_checkpoint(name, accept, device, dtype, placement.revision, placement.allow_pickle)


def _as_pair(source: Any) -> tuple[Any, Any]:
    if isinstance(source, tuple | list) and len(source) == 2:
        first, second = source
        if isinstance(first, torch.nn.Module) and _is_tokenizer(second):
            return first, second
        if isinstance(second, torch.nn.Module) and _is_tokenizer(first):
            return second, first
    raise TwinlensError(
        "Give one model, as a hub id, a folder, or a (model, tokenizer) pair. "
        "To compare several, call the lens on each and join the tables."
    )


def _is_tokenizer(candidate: Any) -> bool:
    return hasattr(candidate, "decode") and callable(candidate)


def _placed(model: Any, placement: Placement) -> Any:
    """The model itself, unless it was asked for somewhere or in some precision it is not."""
    if placement.revision:
        warn("revision has no effect on a model that is already loaded.")
    dtype = choose_dtype(placement.dtype) or model.dtype
    device = choose_device(placement.device or model.device)
    if dtype == model.dtype and device in (str(model.device), model.device.type):
        return model
    if is_quantised(model):
        raise TwinlensError(
            "A quantised model cannot change its device or dtype. Load it as you want it run."
        )
    return copy.deepcopy(model).to(device, dtype)
