"""Texts made ready for a model, with its language tags if it takes any."""

import copy
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from twinlens import limits
from twinlens.decoder.inputs import Batch, ModelInputs, warn_of_unused
from twinlens.decoder.tags import find_tag, language_tags
from twinlens.errors import TwinlensError
from twinlens.models.inspection import pads_or_truncates
from twinlens.tables.inputs import Inputs


class TextInputs(ModelInputs):
    """Tokenised texts. Every item has the same prefix."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        texts: Inputs,
        source_language: str | None,
        target_language: str | None,
    ) -> None:
        self.tokenizer = _own_tokenizer(tokenizer)
        self.tags = language_tags(tokenizer)
        self.tasks = [""]
        self.settings = {"source_language": source_language, "target_language": target_language}
        if not self.tags:
            warn_of_unused(model, "takes no language tags", **self.settings)
        elif source_language is not None:
            self.tokenizer.src_lang = find_tag(source_language, self.tags)

        self.config = model.generation_config
        self.options = self._tag_options(target_language) if self.tags else {}
        self.forced_bos = self._setting("forced_bos_token_id") is not None
        self.ids = _tokenise(model, self.tokenizer, texts)
        self.lengths = [len(ids) for ids in self.ids]
        self.pad = model.config.pad_token_id or 0

    def batch(self, items: list[int]) -> Batch:
        rows = [torch.tensor(self.ids[item]) for item in items]
        lengths = [len(row) for row in rows]
        ids = pad_sequence(rows, batch_first=True, padding_value=self.pad)
        attention_mask = torch.arange(ids.shape[1]) < torch.tensor(lengths)[:, None]
        return Batch(ids, attention_mask, lengths)

    def prefix(self, item: int, task: str) -> list[int]:
        start = self._setting("decoder_start_token_id")
        if start is None:
            start = self.config.bos_token_id
        if start is None:
            raise TwinlensError("This model's generation config has no decoder_start_token_id.")
        return [start, self._setting("forced_bos_token_id")] if self.forced_bos else [start]

    def generate_options(self, item: int, task: str) -> dict[str, Any]:
        return self.options

    def reference_tokens(self, texts: list[str]) -> list[list[int]]:
        if self.tags:  # the prefix holds the target's tag
            return self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        labels = self.tokenizer(text_target=texts, verbose=False)["input_ids"]
        # BART's labels open with <s>, which its prefix may hold already.
        last = self.prefix(0, "")[-1]
        opens_with_it = last == self.tokenizer.bos_token_id
        return [ids[1:] if opens_with_it and ids[:1] == [last] else ids for ids in labels]

    def content(self, item: int) -> bytes:
        return np.array(self.ids[item], dtype="<i8").tobytes()

    def require_target_language(self) -> None:
        """Without its tag a multilingual model writes in whatever language it likes."""
        if self.tags and self.prefix(0, "")[-1] not in self.tags.values():
            raise TwinlensError("This model needs a target language, such as 'fr'.")

    def _setting(self, name: str) -> Any:
        return self.options.get(name, getattr(self.config, name))

    def _tag_options(self, target_language: str | None) -> dict[str, Any]:
        """mBART-25 starts from the target's tag. The others have it forced after their start."""
        if target_language is None:
            return {}
        tag = self.tags[find_tag(target_language, self.tags)]
        start = self.config.decoder_start_token_id
        if start is not None and start not in self.tags.values():
            return {"forced_bos_token_id": tag}
        if self.config.forced_bos_token_id in self.tags.values():
            return {"decoder_start_token_id": tag, "forced_bos_token_id": tag}
        return {"decoder_start_token_id": tag}


def _own_tokenizer(tokenizer: Any) -> Any:
    """A copy, if calling it changes it. One with a source and a target side switches them."""
    has_two_sides = hasattr(tokenizer, "src_lang") or hasattr(tokenizer, "spm_target")
    return copy.deepcopy(tokenizer) if pads_or_truncates(tokenizer) or has_two_sides else tokenizer


def _tokenise(model: Any, tokenizer: Any, texts: Inputs) -> list[list[int]]:
    for item, text in enumerate(texts.items):
        if not isinstance(text, str):
            raise TwinlensError(f"{texts.place(item)} is a chat, and an encoder reads plain text.")
        if not text.strip():
            raise TwinlensError(f"{texts.place(item)} is empty.")
        if hasattr(model, "check_input"):
            model.check_input(text)
    tokenised = tokenizer(texts.items, verbose=False)["input_ids"]
    limit = getattr(model.config, "max_position_embeddings", None) or limits.ENCODER_TOKENS
    embedded = model.get_input_embeddings().weight.shape[0]
    for item, ids in enumerate(tokenised):
        if not 0 < len(ids) <= limit:
            raise TwinlensError(
                f"{texts.place(item)} has {len(ids)} tokens, and this model reads at most {limit}."
            )
        require_known_tokens(texts.place(item), ids, tokenizer, embedded)
    return tokenised


def require_known_tokens(name: str, ids: list[int], tokenizer: Any, vocabulary: int) -> None:
    """Refuse a token that was added to the tokenizer, and not to the model."""
    if max(ids) >= vocabulary:
        raise TwinlensError(
            f"{name} holds the token {tokenizer.convert_ids_to_tokens(max(ids))!r}, for which "
            "the model has no embedding. Call `model.resize_token_embeddings(len(tokenizer))`."
        )
