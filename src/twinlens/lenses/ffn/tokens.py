"""Prompts as token ids, and token ids as text."""

import copy
import re
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode

from twinlens.errors import TwinlensError

BYTE_OF = {character: byte for byte, character in bytes_to_unicode().items()}


def text_tokenizer(tokenizer: Any) -> Any:
    tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a multimodal processor holds one
    # Calling a tokenizer resets its padding and truncation, so call a copy if it has any.
    backend = getattr(tokenizer, "backend_tokenizer", None)
    configured = backend and (backend.padding or backend.truncation)
    return copy.deepcopy(tokenizer) if configured else tokenizer


def encode_prompts(
    tokenizer: Any, prompts: Sequence[str], targets: Sequence[Any], vocabulary: int
) -> tuple[list[list[int]], list[int]]:
    """Each prompt's ids, and its target's id, or -1 for the model's own choice."""
    encoded, chosen = [], []
    for item, (prompt, target) in enumerate(zip(prompts, targets, strict=True)):
        if not isinstance(prompt, str) or not prompt.strip():
            raise TwinlensError(f"Prompt {item} is empty, or is not text.")
        ids = _encode(tokenizer, prompt)
        if isinstance(target, str):
            ids, target = _split_at_target(ids, _encode(tokenizer, prompt + target), item)
        elif target is not None and not (
            isinstance(target, Integral) and 0 <= int(target) < vocabulary
        ):
            raise TwinlensError(f"Target {target!r} is neither text nor an id below {vocabulary}.")
        encoded.append(ids)
        chosen.append(-1 if target is None else int(target))
    return encoded, chosen


def token_text(tokenizer: Any, token_id: int) -> str:
    """A token with its leading space. Bytes that are part of a character read like `\\xe5`."""
    piece = tokenizer.convert_ids_to_tokens(token_id) if token_id < len(tokenizer) else None
    if piece is None:
        return ""  # the unembedding has spare rows
    text = tokenizer.decode([token_id], clean_up_tokenization_spaces=False)
    if re.fullmatch(r"<0x[0-9A-F]{2}>", piece):
        return bytes.fromhex(piece[3:5]).decode(errors="backslashreplace")
    if "\ufffd" in text and set(piece) <= BYTE_OF.keys():
        return bytes(map(BYTE_OF.__getitem__, piece)).decode(errors="backslashreplace")
    return piece.replace("▁", " ") if "▁" in piece else text


def _encode(tokenizer: Any, text: str) -> list[int]:
    ids = tokenizer(text, verbose=False)["input_ids"]
    if ids[:2] == [tokenizer.bos_token_id] * 2:
        del ids[0]
    if ids[-1:] == [tokenizer.eos_token_id] and not text.endswith(tokenizer.eos_token):
        del ids[-1]
    return ids


def _split_at_target(prompt: list[int], joint: list[int], item: int) -> tuple[list[int], int]:
    """Tokenised together, a target may take in the prompt's last space."""
    pairs = enumerate(zip(prompt, joint, strict=False))
    shared = next((place for place, (a, b) in pairs if a != b), len(prompt))
    if not 0 < shared < len(joint):
        raise TwinlensError(f"Target {item} does not start a token of its own after its prompt.")
    return joint[:shared], joint[shared]
