"""Where a model runs, and in what precision."""

import re
from collections.abc import Iterable
from typing import Any

import torch

from twinlens.errors import TwinlensError, suggest

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
WEIGHTS_SHARE = 0.8  # of each GPU's free memory; the rest is for batches


def choose_device(device: str | torch.device | None) -> str:
    """`cuda` means every visible GPU that the model needs, and `cuda:1` that one alone."""
    if device in (None, "auto"):
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device or "")
    except (RuntimeError, TypeError):
        raise TwinlensError(f"Unknown device {device!r}. Use cpu, cuda or cuda:N.") from None
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if chosen.type == "cuda" and (chosen.index or 0) >= gpus:
        raise TwinlensError(f"Asked for {device}, but torch {torch.__version__} sees no such GPU.")
    if chosen.type == "cuda":
        prepare_gpus(range(gpus) if chosen.index is None else [chosen.index])
    return str(chosen)


def prepare_gpus(gpus: Iterable[int]) -> None:
    """Refuse a card that this torch has no kernels for, and do without a C compiler."""
    built_for = re.findall(r"sm_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    oldest = min(((int(major), int(minor)) for major, minor in built_for), default=(0, 0))
    for gpu in gpus:
        if torch.cuda.get_device_capability(gpu) < oldest:
            raise TwinlensError(
                f"torch {torch.__version__} has no kernels for {torch.cuda.get_device_name(gpu)}. "
                "Install its build for CUDA 12.6; in the workflow, set cuda=12."
            )
    # From 2.13, torch compiles a `bmm` whose inner size is 1, as rotary positions' is, with Triton.
    if compiled_kernels := getattr(torch.backends, "python_native", None):
        compiled_kernels.disable_operations("bmm")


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
