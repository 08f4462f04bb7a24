"""Clips made ready for Whisper, with the language and task forced at every layer."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from twinlens.arguments import choice, is_many
from twinlens.decoder.inputs import Batch, ModelInputs
from twinlens.decoder.tags import find_tag
from twinlens.errors import TwinlensError
from twinlens.tables.audio import RATE, Clip, check_clip, load_clip
from twinlens.tables.inputs import Inputs

TASKS = ("transcribe", "translate")
SAMPLES_PER_POSITION = 320
LANGUAGE_TOKEN = re.compile(r"<\|[a-z]{2,3}\|>")
# English-only models list the language tokens too, but have GPT-2's vocabulary, which ends here.
ENGLISH_ONLY_END = 50256


class SpeechInputs(ModelInputs):
    """Checked clips. Each is read from its file only when its batch is due."""

    def __init__(
        self,
        model: Any,
        processor: Any,
        clips: Inputs,
        languages: Sequence[str | None] | None,
        task: str | Sequence[str] | None,
    ) -> None:
        if not hasattr(processor, "feature_extractor"):
            raise TwinlensError("A speech model needs its processor, not only its tokenizer.")
        self.tokenizer, self.extractor = processor.tokenizer, processor.feature_extractor
        self.clips: list[Clip] = clips.items
        self.lengths = [model.config.max_source_positions] * len(clips)
        self.start = model.generation_config.decoder_start_token_id
        self.tokens = _special_tokens(model.generation_config, self.tokenizer)

        own_language, own_task = _own_choices(model, self.tokens)
        self.tasks = task_names(own_task if task is None else task)
        spellings = [spelling or own_language for spelling in languages or [None] * len(clips)]
        self.languages = self._codes(spellings, clips)
        self.settings = {
            "language": self.languages if len(set(self.languages)) > 1 else self.languages[0],
            "task": self.tasks if is_many(task) else self.tasks[0],
        }
        if not self.tokens["is_multilingual"] and self.tasks != ["transcribe"]:
            raise TwinlensError("This model only transcribes English.")
        for item, clip in enumerate(self.clips):
            check_clip(clip, self._name(item))

    def batch(self, items: list[int]) -> Batch:
        samples = [load_clip(self.clips[item], self._name(item)) for item in items]
        spectra = self.extractor(samples, sampling_rate=RATE, return_tensors="pt").input_features
        attention_mask = torch.ones(len(items), self.lengths[0], dtype=torch.bool)
        filled = [math.ceil(len(clip) / SAMPLES_PER_POSITION) for clip in samples]
        return Batch(spectra, attention_mask, filled)

    def prefix(self, item: int, task: str) -> list[int]:
        no_timestamps = self.tokens["no_timestamps_token_id"]
        if not self.tokens["is_multilingual"]:
            return [self.start, no_timestamps]
        language = self.tokens["lang_to_id"][f"<|{self.languages[item]}|>"]
        return [self.start, language, self.tokens["task_to_id"][task], no_timestamps]

    def generate_options(self, item: int, task: str) -> dict[str, Any]:
        # Left to itself, Whisper's `generate` goes on to further windows.
        options = self.tokens | {"force_unique_generate_call": True}
        if self.tokens["is_multilingual"]:
            return options | {"language": f"<|{self.languages[item]}|>", "task": task}
        return options

    def reference_tokens(self, texts: list[str]) -> list[list[int]]:
        spaced = [f" {text.strip()}" for text in texts]  # as Whisper starts every transcript
        return [self.tokenizer.encode(text, add_special_tokens=False) for text in spaced]

    def content(self, item: int) -> bytes:
        clip = self.clips[item]
        if isinstance(clip, str | Path):
            return Path(clip).read_bytes()
        if isinstance(clip, bytes):
            return clip
        samples, rate = clip if isinstance(clip, tuple) else (clip, RATE)
        return f"{rate} {samples.shape} {samples.dtype}".encode() + np.asarray(samples).tobytes()

    def _codes(self, spellings: list[Any], clips: Inputs) -> list[str]:
        codes: dict[str, str] = {}
        for item, spelling in enumerate(spellings):
            if str(spelling) in codes:
                continue
            try:
                codes[str(spelling)] = self._code(spelling)
            except TwinlensError as error:
                raise TwinlensError(f"{clips.place(item)} cannot be read. {error}") from None
        return [codes[str(spelling)] for spelling in spellings]

    def _code(self, language: Any) -> str:
        tags = {tag.strip("<|>"): id_ for tag, id_ in self.tokens.get("lang_to_id", {}).items()}
        if isinstance(language, str):
            language = TO_LANGUAGE_CODE.get(language.lower(), language.strip("<|>"))
        return find_tag(language, tags or {"en": 0})

    def _name(self, item: int) -> str:
        clip = self.clips[item]
        return str(clip) if isinstance(clip, str | Path) else f"Clip {item}"


def task_names(task: Any) -> list[str]:
    """One task or several, checked."""
    names = [choice("task", name, TASKS) for name in (task if is_many(task) else [task])]
    if not names:
        raise TwinlensError(f"task is an empty list. Choose from: {', '.join(TASKS)}.")
    return list(dict.fromkeys(names))


def _special_tokens(config: Any, tokenizer: Any) -> dict[str, Any]:
    """A generation config's entries for the prefix. Older ones lack some, which tokenizers have."""
    added = tokenizer.get_added_vocab()
    languages = {token: id_ for token, id_ in added.items() if LANGUAGE_TOKEN.fullmatch(token)}
    from_tokenizer = {
        "is_multilingual": bool(languages) and tokenizer.eos_token_id != ENGLISH_ONLY_END,
        "no_timestamps_token_id": added.get("<|notimestamps|>"),
        "lang_to_id": languages,
        "task_to_id": {task: added[f"<|{task}|>"] for task in TASKS if f"<|{task}|>" in added},
    }
    stated = {name: getattr(config, name, None) for name in from_tokenizer}
    tokens = from_tokenizer | {name: value for name, value in stated.items() if value is not None}
    if not tokens["is_multilingual"]:
        del tokens["lang_to_id"], tokens["task_to_id"]
    if missing := [name for name, value in tokens.items() if value in (None, {})]:
        raise TwinlensError(
            f"This model's generation config has no {missing[0]}, and its tokenizer lacks those "
            "tokens. Use the processor of the Whisper model that it was trained from."
        )
    return tokens


def _own_choices(model: Any, tokens: dict[str, Any]) -> tuple[str, str]:
    """The language and task that a fine-tune names, in either of the two ways there have been."""
    config = model.generation_config
    forced = getattr(config, "forced_decoder_ids", None)
    forced = forced or getattr(model.config, "forced_decoder_ids", None) or []
    forced_ids = [id_ for _, id_ in forced]

    def choose(name: str, table: str, default: str) -> str:
        names = [key for key, id_ in tokens.get(table, {}).items() if id_ in forced_ids]
        return getattr(config, name, None) or next(iter(names), default)

    return choose("language", "lang_to_id", "en"), choose("task", "task_to_id", "transcribe")
