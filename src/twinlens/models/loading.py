"""Opening a model from an id, a folder or a loaded pair, on the right device."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from twinlens.errors import TwinlensError, suggest
from twinlens.models.hub import fetch_model

ModelSource = str | Path | tuple[Any, Any]
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}

Accept = Callable[[Any], object]


@dataclass(frozen=True)
class Placement:
    device: str | None = None
    dtype: str | torch.dtype | None = None
    revision: str | None = None
    allow_pickle: bool = False


@contextmanager
def opened(source: ModelSource, accept: Accept, placement: Placement) -> Iterator[tuple[Any, Any]]:
    """Yield a model in evaluation mode and its tokenizer. A loaded pair is left as it was found."""
    if isinstance(source, str | Path):
        model, tokenizer = _load(source, accept, placement)
    elif isinstance(source, tuple | list) and len(source) == 2:
        accept(source[0].config)
        model, tokenizer = _placed_copy(source[0], placement), source[1]
    else:
        raise TwinlensError("Give a model as a hub id, a folder, or a (model, tokenizer) pair.")
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield model, tokenizer
    finally:
        for module, training in modes.items():
            module.training = training


def model_name(model: Any) -> str:
    return f"{model.name_or_path or 'This model'} ({model.config.model_type})"


def tolerance(dtype: torch.dtype) -> float:
    """The relative error that a self-check allows."""
    return {torch.bfloat16: 6e-2, torch.float16: 1e-2}.get(dtype, 5e-4)


def require_finite(values: torch.Tensor, model: Any) -> None:
    if not values.isfinite().all():
        raise TwinlensError(
            f"{model_name(model)} gave values that are not finite in {model.dtype}. "
            "Use dtype bfloat16 or float32."
        )


def choose_device(device: str | None) -> str:
    """`cuda` means every visible GPU that the model needs, and `cuda:1` that one alone."""
    if device in (None, "auto"):
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
    except RuntimeError:
        raise TwinlensError(f"Unknown device {device!r}. Use cpu, cuda or cuda:N.") from None
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise TwinlensError(f"Asked for {device}, but torch {torch.__version__} sees no such GPU.")
    return str(chosen)


def _load(name: str | Path, accept: Accept, placement: Placement) -> tuple[Any, Any]:
    device, dtype = choose_device(placement.device), _dtype(placement.dtype)
    folder = fetch_model(name, placement.revision, placement.allow_pickle)
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        config.name_or_path = str(name)
        accept(config)
        speech = config.model_type == "whisper"
        tokenizer_class = transformers.AutoProcessor if speech else transformers.AutoTokenizer
        model_class = (
            transformers.AutoModelForSpeechSeq2Seq
            if speech
            else transformers.AutoModelForSeq2SeqLM
            if config.is_encoder_decoder
            else transformers.AutoModelForCausalLM
        )
        if dtype is None:
            keeps_half = device != "cpu" and config.dtype == torch.bfloat16
            dtype = torch.bfloat16 if keeps_half else torch.float32
        tokenizer = tokenizer_class.from_pretrained(folder, trust_remote_code=False)
        model, report = model_class.from_pretrained(
            folder,
            dtype=dtype,
            device_map={"cpu": None, "cuda": "sequential"}.get(device, device),
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise TwinlensError(f"Cannot load {name}: {str(error).splitlines()[0]}") from error
    if report["missing_keys"]:
        raise TwinlensError(f"{name} lacks weights, such as {min(report['missing_keys'])}.")
    if any(parameter.is_meta for parameter in model.parameters()):
        raise TwinlensError(f"{name} does not fit on the visible GPUs in {dtype}.")
    model.name_or_path = str(name)
    return model, tokenizer


def _placed_copy(model: Any, placement: Placement) -> Any:
    """The model itself, unless it was asked for somewhere or in some precision it is not."""
    dtype = _dtype(placement.dtype) or model.dtype
    device = choose_device(placement.device) if placement.device else str(model.device)
    if dtype == model.dtype and device in (str(model.device), model.device.type):
        return model
    return copy.deepcopy(model).to(device, dtype)


def _dtype(dtype: str | torch.dtype | None) -> torch.dtype | None:
    if not isinstance(dtype, str):
        return dtype
    if dtype not in DTYPES:
        raise TwinlensError(f"Unknown dtype {dtype!r}. {suggest(dtype, DTYPES)}")
    return DTYPES[dtype]
