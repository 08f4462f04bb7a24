"""Inputs made ready for a model: what its encoder reads, and what its decoder must start with."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from twinlens.errors import TwinlensError, suggest
from twinlens.io.audio import RATE, Clip, check_clip, load_clip
from twinlens.lenses.decoder.tags import find_tag, language_tags

TASKS = ("transcribe", "translate")


class TextRequests:
    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        texts: Sequence[str],
        source_language: str | None,
        target_language: str | None,
    ) -> None:
        self.tokenizer = tokenizer
        config = model.generation_config
        start, forced = config.decoder_start_token_id, config.forced_bos_token_id
        if tags := language_tags(tokenizer):
            if target_language is None:
                raise TwinlensError("This model needs a target language, such as 'fr'.")
            forced = tags[find_tag(target_language, tags)]
            if source_language is not None:
                self.tokenizer = copy.deepcopy(tokenizer)
                self.tokenizer.src_lang = find_tag(source_language, tags)
        self.prefix = [token for token in (start, forced) if token is not None]
        self.prefix_length = len(self.prefix)
        self.tasks = [""]

        for item, text in enumerate(texts):
            if not isinstance(text, str) or not text.strip():
                raise TwinlensError(f"Input {item} is empty, or is not text.")
            if hasattr(model, "check_input"):
                model.check_input(text)
        # Calling a tokenizer resets its padding and truncation, so call a copy if it has any.
        backend = getattr(tokenizer, "backend_tokenizer", None)
        if backend and (backend.padding or backend.truncation):
            self.tokenizer = copy.deepcopy(self.tokenizer)
        self.ids = self.tokenizer(list(texts), verbose=False)["input_ids"]
        self.lengths = [len(ids) for ids in self.ids]
        limit = getattr(model.config, "max_position_embeddings", None)
        if limit and max(self.lengths) > limit:
            raise TwinlensError(
                f"Input {self.lengths.index(max(self.lengths))} has {max(self.lengths)} tokens, "
                f"and this model reads at most {limit}."
            )
        self.pad = model.config.pad_token_id or 0

    def features(self, items: list[int]) -> tuple[Tensor, Tensor | None]:
        """Token ids padded on the right, where padding shifts no position, and which are real."""
        rows = [torch.tensor(self.ids[item]) for item in items]
        visible = pad_sequence([torch.ones_like(row).bool() for row in rows], batch_first=True)
        return pad_sequence(rows, batch_first=True, padding_value=self.pad), visible

    def prefixes(self, items: list[int], task: str) -> Tensor:
        return torch.tensor([self.prefix] * len(items))


class SpeechRequests:
    def __init__(
        self,
        model: Any,
        processor: Any,
        clips: Sequence[Clip],
        language: str | Sequence[str],
        task: str | Sequence[str],
    ) -> None:
        if not hasattr(processor, "feature_extractor"):
            raise TwinlensError("A speech model needs its processor, not only its tokenizer.")
        self.config, self.clips, self.dtype = model.generation_config, clips, model.dtype
        self.tokenizer, self.extractor = processor.tokenizer, processor.feature_extractor
        self.tasks = [task] if isinstance(task, str) else list(task)
        for name in set(self.tasks) - set(TASKS):
            raise TwinlensError(f"Unknown task {name!r}. {suggest(name, TASKS)}")

        self.languages = [language] * len(clips) if isinstance(language, str) else list(language)
        if len(self.languages) != len(clips):
            raise TwinlensError(f"Got {len(self.languages)} languages for {len(clips)} clips.")
        self.starts = {
            (spoken, name): self._start(spoken, name)
            for spoken in set(self.languages)
            for name in self.tasks
        }
        self.prefix_length = max(map(len, self.starts.values()))
        self.lengths = [model.config.max_source_positions] * len(clips)
        for item, clip in enumerate(clips):
            check_clip(clip, self._name(item))

    def features(self, items: list[int]) -> tuple[Tensor, Tensor | None]:
        samples = [load_clip(self.clips[item], self._name(item)) for item in items]
        spectra = self.extractor(samples, sampling_rate=RATE, return_tensors="pt").input_features
        return spectra.to(self.dtype), None

    def prefixes(self, items: list[int], task: str) -> Tensor:
        return torch.tensor([self.starts[self.languages[item], task] for item in items])

    def _start(self, language: str, task: str) -> list[int]:
        """Language and task are forced, so that no inner layer gets to guess them."""
        config = self.config
        if not getattr(config, "is_multilingual", False):
            if (find_tag(language, {"en": 0}), task) != ("en", "transcribe"):
                raise TwinlensError("This model only transcribes English.")
            return [config.decoder_start_token_id, config.no_timestamps_token_id]
        tags = {tag.strip("<|>"): id_ for tag, id_ in config.lang_to_id.items()}
        chosen = tags[find_tag(language, tags)], config.task_to_id[task]
        return [config.decoder_start_token_id, *chosen, config.no_timestamps_token_id]

    def _name(self, item: int) -> str:
        clip = self.clips[item]
        return str(clip) if isinstance(clip, str | Path) else f"Clip {item}"
