"""A decoder-only model on a task: both lenses follow the first token of each reference."""

from typing import Any

import pandas as pd
import regex

import twinlens
from twinlens.errors import TwinlensError

# After these, an answer starts with no space of its own.
JOINS_UP = regex.compile(
    r"""(\s|(^|\s)["']|[\p{Ps}\p{Pi}\p{Han}\p{Hiragana}\p{Katakana}：？。])\Z"""
)


def follow_first_tokens(
    pair: tuple[Any, Any], items: pd.DataFrame, memory_gb: float | None
) -> dict[str, pd.DataFrame]:
    """The logit lens's table as `outputs` and the FFN Lens's as `ffn`, with the items' numbers."""
    if "clip" in items:
        raise TwinlensError("This task holds clips, and a decoder-only model reads text.")
    cases = zip(items["prompt"], items["references"], strict=True)
    prompts, targets = zip(*(continued(pair[1], text, own[0]) for text, own in cases), strict=True)
    tables = {}
    for name, lens in (("outputs", twinlens.logit_lens), ("ffn", twinlens.ffn_lens)):
        table = lens(pair, list(prompts), targets=list(targets), memory_gb=memory_gb)
        tables[name] = table.assign(
            item=items["item"].to_numpy()[table["item"]],
            target_text=table["target"].map(table.attrs["target_text"]),
        )
    return tables


def continued(tokenizer: Any, prompt: str, answer: str) -> tuple[str, str]:
    """The prompt and the answer, cut where the answer's first token starts."""
    if JOINS_UP.search(prompt) and not prompt.endswith(" "):
        return prompt, answer
    prompt = prompt.rstrip(" ")
    known = len(tokenizer(prompt, add_special_tokens=False).input_ids)
    first = tokenizer(f"{prompt} {answer}", add_special_tokens=False).input_ids[known : known + 1]
    # Some tokenizers give the space before a number a token of its own, which says nothing.
    return (prompt, f" {answer}") if tokenizer.decode(first).strip() else (f"{prompt} ", answer)
