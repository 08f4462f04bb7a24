"""What was typed, as the library takes it. All of it is checked before torch is imported."""

from dataclasses import replace
from os.path import isfile
from typing import Any

import pandas as pd

from twinlens import limits
from twinlens.arguments import check_text, choice, positive_number, whole_number
from twinlens.errors import TwinlensError
from twinlens.ffn.names import KEYS, READINGS
from twinlens.tables.description import description_of
from twinlens.tables.inputs import Inputs, as_inputs, read_inputs
from twinlens.tables.reading import read_columns, read_lines
from twinlens.tables.storing import EXPORT_FORMATS

FROM_ZERO = ("encoder_layer", "layer", "seed")
FOR_EACH_INPUT = ("targets", "contrast", "source_words", "references")
CHOICES = {"reading": READINGS, "keys": KEYS}
PATHS = ("input_file", "lens_file", "lexicon", "save_states", "tuned", "units")


def checked_options(options: dict[str, Any]) -> dict[str, Any]:
    """The library's keyword arguments."""
    checked = dict(options)
    for name, value in options.items():
        if name in FOR_EACH_INPUT:
            checked[name] = _for_each_input(name, value)
        elif name in CHOICES:
            choice(name, value, CHOICES[name])
        elif name in limits.HIGHEST and isinstance(value, int):
            whole_number(name, value, lowest=0 if name in FROM_ZERO else 1)
        elif isinstance(value, float):
            positive_number(name, value)
        elif isinstance(value, str) and name not in PATHS:
            check_text(name, value)
    return checked


def given_inputs(typed: list[str], file: str | None) -> Inputs:
    """The inputs on the command line, or else those in the file."""
    if bool(typed) == bool(file):
        raise TwinlensError("Give inputs on the command line or with --input, but not both.")
    return read_inputs(file) if file else as_inputs(typed)


def as_chats(inputs: Inputs, system: str | None, assistant: str | None) -> Inputs:
    """Each text as a user's message, between the system's message and the start of a reply."""
    before = [] if system is None else [{"role": "system", "content": system}]
    after = [] if assistant is None else [{"role": "assistant", "content": assistant}]
    chats = []
    for given in inputs.items:
        messages = given if isinstance(given, list) else [{"role": "user", "content": given}]
        chats.append([*before, *messages, *after])
    return replace(inputs, items=chats)


def own_prompts(units: pd.DataFrame, path: str) -> Inputs:
    """The prompts that a saved table was made from, each at its item's place."""
    known = description_of(units)["inputs"]
    items = sorted(units["item"].unique().tolist())
    if not all(item in known for item in items):
        raise TwinlensError(f"{path} does not hold its prompts. Give them too, or with --input.")
    # An item that was filtered out has no units, so any prompt can hold its place.
    return as_inputs([known.get(item, known[items[0]]) for item in range(items[-1] + 1)])


def _for_each_input(name: str, values: list[str]) -> str | list[str]:
    """One value serves all inputs. References may be in a file."""
    if name == "references" and len(values) == 1 and _names_file(values[0]):
        return _read_references(values[0])
    for value in values:
        check_text(name, value)
    return values[0] if len(values) == 1 else values


def _names_file(text: str) -> bool:
    return isfile(text) or text.lower().endswith((".txt", *EXPORT_FORMATS))  # noqa: PTH113


def _read_references(path: str) -> list[Any]:
    if path.lower().endswith(EXPORT_FORMATS):
        cells = read_columns(path, ["reference|text"], lists=["reference"])["reference"]
        return [texts[0] if len(texts) == 1 else texts for texts in cells]
    return read_lines(path)
