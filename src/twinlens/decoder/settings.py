"""The few generation settings that the lens keeps from a checkpoint."""

from dataclasses import dataclass
from typing import Any

from twinlens.errors import TwinlensError
from twinlens.models.inspection import model_name

DEFAULT_NEW_TOKENS = 64


@dataclass(frozen=True)
class GenerationSettings:
    """Repetition and length controls are left out, since repetition is what the lens measures."""

    max_new_tokens: int
    end_tokens: list[int]
    suppressed: list[int]
    suppressed_first: list[int]  # these too, for the first new token
    num_beams: int = 1
    forced_bos: bool = False  # whether `generate` writes the prefix's last token itself

    def suppressed_at(self, step: int) -> list[int]:
        """The tokens that may not be written, `step` tokens after the prefix."""
        return self.suppressed + self.suppressed_first if step == 0 else self.suppressed


def generation_settings(
    model: Any,
    max_new_tokens: int | None,
    *,
    num_beams: int = 1,
    prefix_length: int = 1,
    forced_bos: bool = False,
) -> GenerationSettings:
    """The checkpoint's end tokens and suppressed tokens, under the caller's cap."""
    config = model.generation_config
    if config.eos_token_id is None:
        raise TwinlensError(f"{model_name(model)} has no eos_token_id in its generation config.")
    end = config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
    bad_tokens = [words[0] for words in config.bad_words_ids or [] if len(words) == 1]
    suppressed = [token for token in bad_tokens if token not in end]
    suppressed += config.suppress_tokens or []
    vocabulary = range(model.get_output_embeddings().out_features)
    return GenerationSettings(
        max_new_tokens=_cap(max_new_tokens, room_for_output(model, prefix_length)),
        end_tokens=end,
        suppressed=[token for token in suppressed if token in vocabulary],
        suppressed_first=[t for t in config.begin_suppress_tokens or [] if t in vocabulary],
        num_beams=num_beams,
        forced_bos=forced_bos,
    )


def room_for_output(model: Any, prefix_length: int) -> int | None:
    """How many tokens the decoder has positions for, after the prefix. T5 has no limit."""
    for name in ("max_target_positions", "max_position_embeddings"):
        if hasattr(model.config, name):
            return getattr(model.config, name) - prefix_length
    return None


def _cap(max_new_tokens: int | None, room: int | None) -> int:
    if max_new_tokens is None:
        return min(DEFAULT_NEW_TOKENS, room or DEFAULT_NEW_TOKENS)
    if room is not None and max_new_tokens > room:
        raise TwinlensError(f"This model writes at most {room} new tokens, not {max_new_tokens}.")
    return max_new_tokens
