"""The few generation settings that the lens keeps from a checkpoint."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Rules:
    """Repetition and length controls are left out, since repetition is what the lens measures."""

    max_new_tokens: int
    end: list[int]
    banned: list[int]
    banned_first: list[int]

    @classmethod
    def of(cls, model: Any, max_new_tokens: int) -> "Rules":
        config = model.generation_config
        end = (
            config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
        )
        banned = [words[0] for words in config.bad_words_ids or [] if len(words) == 1]
        banned += config.suppress_tokens or []
        return cls(max_new_tokens, end, banned, list(config.begin_suppress_tokens or []))
