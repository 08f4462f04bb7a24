"""Seeded random formulas like PropRandom35, and the four hand-shaped templates."""

import itertools
import random
import zlib
from collections.abc import Iterator
from functools import cache

import pandas as pd

from twinlens.errors import TwinlensError
from twinlens.text.formulas import ALWAYS, VARIABLES, solve, spell, truth_table

# An operator's weight is how often it is listed.
BINARY_DRAWS = ("&", "&", "|", "|", "xor", "<->")
ALL_DRAWS = (*BINARY_DRAWS, "!", "!")
HELD_OUT_ONE_IN = 10
PATIENCE = 100_000

# Upper-case letters stand for literals of either sign, and lower-case ones for plain variables.
TEMPLATES = {
    "T1": [
        *("& & P Q R", "& P & Q R"),
        *("& & & P Q R S", "& & P Q & R S", "& P & & Q R S", "& P & Q & R S"),
    ],
    "T2": ["& xor P Q xor R S"],
    "T3": ["& xor P Q xor Q R", "& xor P Q xor R P", "& xor P Q xor R Q"],
    "T4": [
        "& & | ! p q | ! q r | ! r p",
        "& & | p ! q | ! p r | ! r q",
        "& & | p ! q | q ! r | r ! p",
    ],
}


def random_formulas(
    count: int, longest: int, seed: int, *, held_out: bool, size_decay: float = 1.0
) -> pd.DataFrame:
    """Distinct labelled formulas that are satisfiable, but not by every assignment.

    A formula's hash decides whether it is held out, so no two seeds or sizes can put one formula on
    both sides. Each size is drawn `size_decay` times as often as the one below.
    """
    rng = random.Random(f"{seed} {longest} {held_out}")
    sizes = range(1, longest + 1)
    odds = list(itertools.accumulate(size_decay**size for size in sizes))
    reserved = set(template_formulas()["formula"])
    labels: dict[str, str] = {}
    misses = 0
    while len(labels) < count:
        formula = _random_tree(rng, rng.choices(sizes, cum_weights=odds)[0])
        misses += 1
        if misses > PATIENCE:
            raise TwinlensError(
                f"Found only {len(labels)} of {count} distinct formulas of up to {longest} "
                "symbols. Ask for fewer, or allow longer ones."
            )
        if formula in labels or formula in reserved or is_held_out(formula) != held_out:
            continue
        if 0 < (table := truth_table(formula)) < ALWAYS:
            labels[formula] = _label(table)
            misses = 0
    return pd.DataFrame({"formula": list(labels), "label": list(labels.values())})


def template_formulas() -> pd.DataFrame:
    """Every satisfiable way to fill in each template. Only T1 may repeat a variable."""
    rows = [
        (name, formula)
        for name, shapes in TEMPLATES.items()
        for shape in shapes
        for formula in _fillings(shape.split(), may_repeat=name == "T1")
        if truth_table(formula)
    ]
    return pd.DataFrame(rows, columns=["dataset", "formula"])


def label_of(formula: str) -> str:
    return _label(truth_table(formula))


@cache
def _label(table: int) -> str:
    return spell(solve(table))


def is_held_out(formula: str) -> bool:
    return zlib.crc32(formula.encode()) % HELD_OUT_ONE_IN == 0


def _random_tree(rng: random.Random, size: int, *, may_negate: bool = True) -> str:
    if size <= 2:
        return "! " * (size - 1) + rng.choice(VARIABLES)
    # A negation over two symbols would be a double one.
    operator = rng.choice(ALL_DRAWS if may_negate and size > 3 else BINARY_DRAWS)
    if operator == "!":
        return f"! {_random_tree(rng, size - 1, may_negate=False)}"
    left = rng.randint(1, size - 2)
    return f"{operator} {_random_tree(rng, left)} {_random_tree(rng, size - 1 - left)}"


def _fillings(shape: list[str], *, may_repeat: bool) -> Iterator[str]:
    slots = sorted({symbol for symbol in shape if symbol.lower() in "pqrs"})
    for chosen in itertools.product(VARIABLES, repeat=len(slots)):
        if may_repeat or len(set(chosen)) == len(chosen):
            names = dict(zip(slots, chosen, strict=True))
            spellings = [
                (names[symbol], f"! {names[symbol]}")
                if symbol.isupper()
                else (names.get(symbol, symbol),)
                for symbol in shape
            ]
            yield from map(" ".join, itertools.product(*spellings))
