"""Where a model runs, and in what precision."""

from typing import Any

import torch

from twinlens.errors import TwinlensError, suggest

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
WEIGHTS_SHARE = 0.8  # of each GPU's free memory; the rest is for batches


def choose_device(device: str | torch.device | None) -> str:
    """`cuda` means every visible GPU that the model needs, and `cuda:1` that one alone."""
    if device in (None, "auto"):
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device or "")
    except (RuntimeError, TypeError):
        raise TwinlensError(f"Unknown device {device!r}. Use cpu, cuda or cuda:N.") from None
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if chosen.type == "cuda" and (chosen.index or 0) >= gpus:
        raise TwinlensError(f"Asked for {device}, but torch {torch.__version__} sees no such GPU.")
    return str(chosen)


def choose_dtype(dtype: str | torch.dtype | None) -> torch.dtype | None:
    if dtype is None or isinstance(dtype, torch.dtype):
        return dtype
    if str(dtype) not in DTYPES:
        raise TwinlensError(f"Unknown dtype {dtype!r}. {suggest(str(dtype), DTYPES)}")
    return DTYPES[dtype]


def placement_arguments(device: str) -> dict[str, Any]:
    """For `from_pretrained`. A large model fills the GPUs in turn, and leaves room on each."""
    if device == "cpu":
        return {}
    if device != "cuda":
        return {"device_map": device}
    gpus = range(torch.cuda.device_count())
    room = {gpu: int(WEIGHTS_SHARE * torch.cuda.mem_get_info(gpu)[0]) for gpu in gpus}
    return {"device_map": "sequential", "max_memory": room}
