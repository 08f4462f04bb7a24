"""Running prompts through a model, with what they share run only once."""

import copy
import inspect
import itertools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache, DynamicCache

from twinlens.errors import TwinlensError
from twinlens.lenses.ffn.anatomy import Anatomy
from twinlens.models.batching import fitting_batch_size

PASS_COST = 64  # reading all the weights once more costs about as much as this many tokens

Ids = Sequence[int]


class Passage:
    """A batch partway through the model. Padding goes before each row's own tokens."""

    def __init__(self, anatomy: Anatomy) -> None:
        self.anatomy = anatomy
        self.cache: Cache = DynamicCache(config=anatomy.config)
        self.mask = torch.zeros(1, 0, dtype=torch.long, device=anatomy.model.device)

    @classmethod
    def after_shared_start(
        cls, anatomy: Anatomy, prompts: Sequence[Ids], keep: int = 1
    ) -> tuple["Passage", list[Ids]]:
        """Run what all prompts begin with. Return the rest, at least `keep` tokens of each."""
        passage = cls(anatomy)
        shared = min(_shared_length(prompts), min(map(len, prompts)) - keep)
        if shared <= 0 or len(prompts) == 1 or len(prompts[0]) > _window(anatomy):
            passage.mask = passage.mask.expand(len(prompts), 0)
            return passage, list(prompts)
        passage.feed([prompts[0][:shared]])
        for layer in passage.cache.layers:
            layer.keys = layer.keys.expand(len(prompts), -1, -1, -1)
            layer.values = layer.values.expand(len(prompts), -1, -1, -1)
        passage.mask = passage.mask.expand(len(prompts), -1)
        return passage, [prompt[shared:] for prompt in prompts]

    def feed(self, rows: list[Ids]) -> Tensor:
        """Return the final norm's output at each row's last token."""
        tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
        ids = pad_sequence(tensors, True, -1, padding_side="left").to(self.mask.device)
        self.mask = torch.cat([self.mask, (ids >= 0).long()], 1)
        positions = (self.mask.cumsum(1) - 1).clamp_min(0)[:, -ids.shape[1] :]
        names = inspect.signature(type(self.anatomy.body).forward).parameters
        optional = {"position_ids": positions} if "position_ids" in names else {}
        optional["cache" if "cache" in names else "past_key_values"] = self.cache
        output = self.anatomy.body(
            input_ids=ids.clamp_min(0), attention_mask=self.mask, use_cache=True, **optional
        )
        return output[0][:, -1]

    def fork(self) -> "Passage":
        """A passage that goes on by itself. Caches grow by replacement, so they can be shared."""
        fork = copy.copy(self)
        fork.cache = copy.copy(self.cache)
        fork.cache.layers = [copy.copy(layer) for layer in self.cache.layers]
        return fork

    def keep(self, rows: list[int]) -> None:
        if len(rows) < len(self.mask):
            self.cache.reorder_cache(torch.tensor(rows))
            self.mask = self.mask[rows]


def plan_batches(
    anatomy: Anatomy, prompts: list[list[int]], new_tokens: int, memory_gb: float | None
) -> tuple[list[list[int]], int]:
    """Groups of prompts that are worth running together, and how many fit in a batch."""
    longest = max(map(len, prompts))
    limit = getattr(anatomy.config, "max_position_embeddings", None)
    if limit and longest + new_tokens > limit:
        item = list(map(len, prompts)).index(longest)
        raise TwinlensError(
            f"Prompt {item} has {longest} tokens, and this model takes "
            f"at most {limit - new_tokens}."
        )
    # Padding would take up room in a sliding window, so longer prompts go by exact length.
    by_length: dict[int, list[int]] = {}
    for item in sorted(range(len(prompts)), key=prompts.__getitem__):
        fits = len(prompts[item]) + new_tokens <= _window(anatomy)
        by_length.setdefault(0 if fits else len(prompts[item]), []).append(item)
    groups = _by_shared_start(prompts, by_length.pop(0))[1] if 0 in by_length else []
    groups = [sorted(group, key=lambda item: -len(prompts[item])) for group in groups]

    heads = anatomy.config.num_attention_heads
    grouped = getattr(anatomy.config, "num_key_value_heads", None) or heads
    depth, width, units = len(anatomy.layers), anatomy.width, anatomy.units
    per_token = 2 * depth * width * grouped // heads + 4 * units + heads * longest
    per_item = (longest + new_tokens) * per_token + depth * (units + 5 * width)
    size = fitting_batch_size(4 * (per_item + 4 * anatomy.vocabulary), anatomy.model, memory_gb)
    return [*groups, *by_length.values()], size


def _by_shared_start(prompts: list[list[int]], items: list[int]) -> tuple[int, list[list[int]]]:
    """Split sorted prompts wherever that saves work. Return the tokens saved, and the groups."""
    shared = _shared_length([prompts[item] for item in items])
    together = (len(items) - 1) * shared - PASS_COST, [items]
    branches = itertools.groupby(items, key=lambda item: prompts[item][shared : shared + 1])
    parts = [list(branch) for _, branch in branches]
    if len(parts) == 1:
        return together
    apart = [_by_shared_start(prompts, part) for part in parts]
    saved = sum(tokens for tokens, _ in apart)
    return together if together[0] >= saved else (saved, [g for _, groups in apart for g in groups])


def _shared_length(prompts: Sequence[Ids]) -> int:
    columns = zip(*prompts, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda tokens: len(set(tokens)) == 1, columns))


def _window(anatomy: Anatomy) -> float:
    """The length past which attention slides, or rotary positions are rescaled."""
    names = "sliding_window", "window_size", "original_max_position_embeddings"
    return min(getattr(anatomy.config, name, None) or float("inf") for name in names)
