"""Tokens, inputs and numbers as short text in which nothing is invisible."""

from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any

import pandas as pd

NAME_LENGTH = 70
EMPTY = "(empty)"
CAPPED = " […]"


def token(text: str) -> str:
    """A space is a dot, and a token without text is ∅."""
    return text.replace(" ", "·").replace("\n", "↵").replace("\t", "⇥") or "∅"


def tokens(texts: Iterable[str]) -> str:
    return "  ".join(map(token, texts))


def output(text: str, truncated: Any = False) -> str:
    """A model's output. `[…]` marks one that was cut at the cap on new tokens."""
    shown = text if text.strip() else token(text) if text else EMPTY
    return shown + CAPPED if pd.notna(truncated) and truncated else shown


def outputs(rows: pd.DataFrame) -> list[str]:
    """Each row's `output`."""
    truncated = rows.get("truncated", [False] * len(rows))
    return list(map(output, rows["output"].fillna(""), truncated))


def ending(text: str, length: int = NAME_LENGTH) -> str:
    """The end of a prompt on one line, since that is what the model continues."""
    line = text.replace("\n", " ↵ ")
    return line if len(line) <= length else "…" + line[1 - length :]


def short_names(prompts: list[str], length: int = NAME_LENGTH) -> list[str]:
    """Names that tell prompts apart: without the long start or end that all of them share."""
    if len(set(prompts)) < 2:
        return [ending(prompt, length) for prompt in prompts]
    start = prompts[0][: _shared(prompts)].rfind(" ") + 1
    if start >= length // 4:
        prompts = ["…" + prompt[start:] for prompt in prompts]
    dropped = _shared([prompt[::-1] for prompt in prompts]) - length // 3
    if dropped > 0:
        prompts = [prompt[:-dropped] + "…" for prompt in prompts]
    names = [ending(prompt, length) for prompt in prompts]
    starts = [
        prompt[: length - 1].replace("\n", " ↵ ") + "…" * (len(prompt) >= length)
        for prompt in prompts
    ]
    # A few-shot prompt differs at its end. A sentence is best known by its start.
    is_few_shot = any("\n" in prompt for prompt in prompts)
    return names if is_few_shot or len(set(starts)) < len(set(names)) else starts


def _shared(texts: list[str]) -> int:
    """How many characters all texts start with."""
    columns = zip(*texts, strict=False)
    return len(list(takewhile(lambda letters: len(set(letters)) == 1, columns)))


def explained(row: pd.Series) -> str:
    """What a row's numbers are about, such as "·Paris rather than ·Rome"."""
    parts = []
    for column in ("target", "contrast"):
        if isinstance(text := row.get(f"{column}_text"), str):
            parts.append(token(text))
        elif pd.notna(row.get(column)):
            parts.append(f"token {int(row[column])}")
    return " rather than ".join(parts)


def heading(row: pd.Series, length: int = NAME_LENGTH) -> str:
    """An item's input, with its target if it has one."""
    target = explained(row)
    return ending(row["input"], length) + (f" → {target}" if target else "")


def chain_source(row: Any) -> str:
    """The unit, head or embedding that an edge of the chain comes from."""
    if row.kind not in ("unit", "head"):
        return str(row.kind)
    if pd.isna(row.source):
        return f"all other {row.kind}s"
    expert = getattr(row, "expert", -1)
    within = f"expert {int(expert)}, " if pd.notna(expert) and expert >= 0 else ""
    return f"layer {int(row.source_layer)}, {within}{row.kind} {int(row.source)}"


def experts(of_units: Iterable[Any], most: int = 4) -> str:
    """The experts that a layer's critical units belong to, the largest unit's first."""
    names = ["shared" if expert == -1 else str(expert) for expert in dict.fromkeys(of_units)]
    return ", ".join(names[:most] + ["…"] * (len(names) > most))


def as_list(cell: Any) -> list[Any]:
    """A cell of a list column, which is missing in rows that were joined from another table."""
    return list(cell) if pd.api.types.is_list_like(cell) else []


def number(value: Any) -> str:
    """Three significant digits, with no exponent at any usual size. A dash is a missing value."""
    if pd.isna(value):
        return "–"
    digits = f"{abs(value):,.0f}" if 100 <= abs(value) < 1e9 else f"{abs(value):.3g}"
    return "−" + digits if value < 0 else digits


def estimate(row: Any, write: Callable[[float], str] = number) -> str:
    """A row's `value`, with its interval in brackets."""
    if pd.isna(row["value"]):
        return "undefined"
    bounds = f" ({write(row['low'])} to {write(row['high'])})" if pd.notna(row["low"]) else ""
    return write(row["value"]) + bounds


def tuning_gain(rows: pd.DataFrame) -> str:
    """The middle layer's `value` under the raw and the tuned `lens`, beside the tuned floor."""
    values = rows.pivot(index="layer", columns="lens", values="value").map(number)
    if "tuned" not in values:
        return "has no tuned lens"
    middle = values.index[len(values) // 2]
    raw, tuned = values.loc[middle, ["raw", "tuned"]]
    floor = values["tuned"].iloc[0]
    return f"from layer {middle} is {raw} raw and {tuned} tuned, where tuned layer 0 gives {floor}"


def percent(share: float) -> str:
    return "undefined" if pd.isna(share) else f"{share:.1%}".replace(".0%", "%")


def interval(low: Any, high: Any) -> str:
    return "–" if pd.isna(low) and pd.isna(high) else f"{number(low)} to {number(high)}"


def printable(text: str) -> str:
    """With an escape for each control code and invisible character."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
