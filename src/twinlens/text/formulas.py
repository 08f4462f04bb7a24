"""Formulas in prefix notation and their truth tables.

With five variables there are 32 full assignments, so a truth table is one 32-bit integer: bit `i`
is set when assignment `i` satisfies the formula.
"""

import operator
import re
from collections.abc import Callable, Mapping

from twinlens.errors import TwinlensError

VARIABLES = "abcde"
SHORT = 12  # symbols, as in PropRandom12
LONGEST_FORMULA = 35
LONGEST_OUTPUT = 12
ALWAYS = 2**32 - 1
TRUE_WHEN = {
    variable: sum(1 << row for row in range(32) if row >> place & 1)
    for place, variable in enumerate(VARIABLES)
}
BINARY: dict[str, Callable[[int, int], int]] = {
    "&": operator.and_,
    "|": operator.or_,
    "xor": operator.xor,
    "<->": lambda left, right: ALWAYS ^ left ^ right,
}


def symbols(text: str) -> list[str]:
    """Split a formula or an assignment, written with or without spaces."""
    return ["xor" if found == "^" else found for found in re.findall(r"xor|<->|\S", text)]


def truth_table(formula: str) -> int:
    stack: list[int] = []
    for symbol in reversed(symbols(formula)):
        if symbol in TRUE_WHEN:
            stack.append(TRUE_WHEN[symbol])
        elif symbol == "!" and stack:
            stack.append(ALWAYS ^ stack.pop())
        elif symbol in BINARY and len(stack) > 1:
            stack.append(BINARY[symbol](stack.pop(), stack.pop()))
        else:
            raise _malformed(formula)
    if len(stack) != 1:
        raise _malformed(formula)
    return stack[0]


def check_formula(formula: str) -> None:
    truth_table(formula)
    if (size := len(symbols(formula))) > LONGEST_FORMULA:
        raise TwinlensError(
            f"{formula!r} has {size} symbols, and the model reads at most {LONGEST_FORMULA}."
        )


def satisfies(assignment: Mapping[str, bool], table: int) -> bool:
    """Whether every completion of a partial assignment makes the formula true."""
    completions = ALWAYS
    for variable, value in assignment.items():
        completions &= TRUE_WHEN[variable] if value else ~TRUE_WHEN[variable]
    return not completions & ~table


def solve(table: int) -> dict[str, bool]:
    """The first satisfying assignment, less each variable in turn that it can do without."""
    first = table & -table
    assignment = {variable: bool(first & rows) for variable, rows in TRUE_WHEN.items()}
    for variable in VARIABLES:
        rest = {other: value for other, value in assignment.items() if other != variable}
        if satisfies(rest, table):
            assignment = rest
    return assignment


def parse_assignment(text: str) -> dict[str, bool] | None:
    """Read variable-value pairs, or return None unless each variable comes once and in order."""
    packed = "".join(text.split())
    if not packed or not re.fullmatch("".join(f"({name}[01])?" for name in VARIABLES), packed):
        return None
    return {name: value == "1" for name, value in zip(packed[::2], packed[1::2], strict=True)}


def spell(assignment: Mapping[str, bool]) -> str:
    return " ".join(f"{variable} {value:d}" for variable, value in sorted(assignment.items()))


def _malformed(formula: str) -> TwinlensError:
    return TwinlensError(
        f"{formula!r} is not a formula. Use prefix notation, the variables a to e and the "
        "operators !, &, |, xor and <->, as in '& ! a | b c'."
    )
