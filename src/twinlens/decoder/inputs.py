"""What text and speech have in common, once they are ready for a model."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from twinlens.errors import warn
from twinlens.models.inspection import model_name


@dataclass(frozen=True)
class Batch:
    """What an encoder reads. Padding is on the right, where it shifts no position."""

    features: Tensor  # token ids (items, positions), or spectra (items, mel bins, frames)
    attention_mask: Tensor  # (items, positions). Whisper attends to its padding, so all are true.
    filled: list[int]  # how many of each item's positions hold a token, or sound


class ModelInputs(ABC):
    """A call's inputs: what the encoder reads, and what the decoder must start with."""

    tokenizer: Any
    lengths: list[int]  # each item's number of encoder positions
    tasks: list[str]  # each has a prefix of its own. Text has one, with no name.
    forced_bos = False  # whether `generate` writes the prefix's last token itself
    settings: dict[str, Any]  # languages and tasks as they were settled, for the table to keep

    @abstractmethod
    def batch(self, items: list[int]) -> Batch:
        """Those items' features, on the CPU."""

    @abstractmethod
    def prefix(self, item: int, task: str) -> list[int]:
        """The tokens that the decoder is given. All of a call's prefixes have one length."""

    @abstractmethod
    def generate_options(self, item: int, task: str) -> dict[str, Any]:
        """What a user tells the model's own `generate`, for it to build that prefix."""

    @abstractmethod
    def reference_tokens(self, texts: list[str]) -> list[list[int]]:
        """The tokens that the model would write after its prefix, to say each text."""

    @abstractmethod
    def content(self, item: int) -> bytes:
        """Equal for inputs that are equal."""

    @property
    def prefix_length(self) -> int:
        return len(self.prefix(0, self.tasks[0]))

    def digest(self, item: int) -> int:
        """A 64-bit hash of the input."""
        return int.from_bytes(hashlib.sha256(self.content(item)).digest()[:8], signed=True)

    def prefixes(self, items: list[int], task: str) -> Tensor:
        """(items, prefix length)."""
        return torch.tensor([self.prefix(item, task) for item in items])


def warn_of_unused(model: Any, reason: str, **arguments: Any) -> None:
    """Name each of these arguments that was given."""
    for name, value in arguments.items():
        if value is not None:
            warn(f"{name} has no effect on {model_name(model)}, which {reason}.")
