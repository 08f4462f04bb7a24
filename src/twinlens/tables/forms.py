"""The forms that one chat or one clip can take."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

from twinlens import limits
from twinlens.arguments import check_text, is_whole, plain
from twinlens.errors import TwinlensError
from twinlens.tables.cells import is_chat as is_chat


def as_chat(messages: Any, name: str) -> list[dict[str, Any]]:
    """A list of messages, each with a role and a content."""
    for number, message in enumerate(messages, 1):
        if not isinstance(message, Mapping) or not {"role", "content"} <= message.keys():
            raise TwinlensError(f"{name}, message {number}, needs a 'role' and a 'content'.")
        for key in ("role", "content"):
            if not isinstance(message[key], str):
                raise TwinlensError(f"{name}, message {number}, has a {key} that is not text.")
            check_text(f"{name}, message {number},", message[key])
    return [dict(message) for message in messages]


def is_clip(given: Any, *, alone: bool = True) -> bool:
    """Whether `given` is one clip.

    `alone` means that it might be a list of clips too. A matrix is then one clip only if it has
    a row for each frame, as soundfile gives it; otherwise each row is a clip.
    """
    if isinstance(given, PathLike | bytes):
        return True
    if isinstance(given, Mapping):  # as in a hub dataset's audio column
        return {"array", "sampling_rate"} <= given.keys() or isinstance(given.get("bytes"), bytes)
    if isinstance(given, tuple | list) and len(given) == 2 and _is_rate(given[1]):
        return _is_samples(given[0]) or isinstance(given[0], list)
    if not _is_samples(given):
        return False
    if given.ndim == 2 and alone:
        frames, channels = given.shape
        return channels <= limits.CLIP_CHANNELS and channels < frames
    return given.ndim in (1, 2)


def as_clip(given: Any, name: str) -> Any:
    """A clip in a form that `io.audio` takes: a file's bytes, samples, or (samples, rate)."""
    if isinstance(given, Mapping):
        given = (given["array"], given["sampling_rate"]) if "array" in given else given["bytes"]
    if isinstance(given, bytes):
        return given
    if not isinstance(given, tuple | list):
        return _array(given)
    samples, rate = given[0], plain(given[1])
    if not is_whole(rate) or not limits.LOWEST_SAMPLE_RATE <= rate <= limits.HIGHEST_SAMPLE_RATE:
        raise TwinlensError(
            f"{name} has a sample rate of {rate}. It must be a whole number from "
            f"{limits.LOWEST_SAMPLE_RATE:,} to {limits.HIGHEST_SAMPLE_RATE:,}."
        )
    return _array(samples), int(rate)


def _is_rate(value: Any) -> bool:
    return getattr(value, "ndim", 0) == 0 and isinstance(plain(value), int | float)


def _is_samples(given: Any) -> bool:
    """An array or tensor of numbers. A Series is a list of inputs."""
    if isinstance(given, np.ndarray):
        return given.dtype.kind in "fiu"
    return hasattr(given, "detach")


def _array(samples: Any) -> np.ndarray:
    return np.asarray(samples.detach().cpu() if hasattr(samples, "detach") else samples)
