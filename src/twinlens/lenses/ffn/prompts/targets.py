"""Which token is explained, and against which other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from twinlens.errors import TwinlensError
from twinlens.lenses.ffn.prompts.tokens import shared_length

Answer = str | int | None  # text that follows the prompt, a token id, or nothing


@dataclass(frozen=True)
class Aim:
    """`target` and `contrast` each follow `context`. No target means the model's own choice."""

    context: list[int]
    target: int | None
    contrast: int | None
    cut: str | None  # a text of which only the first token is explained


def aim(encode: Callable[[str], list[int]], target: Answer, contrast: Answer, item: int) -> Aim:
    """`encode` tokenises the prompt together with a text that follows it."""
    prompt = encode("")
    if isinstance(target, str) and isinstance(contrast, str):
        return _where_they_differ(encode(target), encode(contrast), item)
    text = target if isinstance(target, str) else contrast
    if not isinstance(text, str):
        return Aim(prompt, _id(target), _id(contrast), None)

    # Tokenised together, the text may take in the prompt's last space.
    joint = encode(text)
    shared = shared_length(prompt, joint)
    if not 0 < shared < len(joint):
        raise TwinlensError(f"{text!r} does not start a token of its own after prompt {item}.")
    target, contrast = (joint[shared] if one is text else one for one in (target, contrast))
    cut = text if len(joint) > shared + 1 else None
    return Aim(joint[:shared], _id(target), _id(contrast), cut)


def check_answer(name: str, answer: Any, vocabulary: int) -> None:
    is_id = type(answer) is int and 0 <= answer < vocabulary
    if not (answer is None or is_id or isinstance(answer, str)):
        raise TwinlensError(f"{name} {answer!r} is neither text nor an id below {vocabulary}.")


def _where_they_differ(target: list[int], contrast: list[int], item: int) -> Aim:
    shared = shared_length(target, contrast)
    if not 0 < shared < min(len(target), len(contrast)):
        raise TwinlensError(
            f"Prompt {item}'s target and contrast have no token at which they differ: one is the "
            "start of the other. Add to the shorter what should follow it, such as a full stop."
        )
    return Aim(target[:shared], target[shared], contrast[shared], None)


def _id(answer: Answer) -> int | None:
    return None if answer is None else int(answer)
