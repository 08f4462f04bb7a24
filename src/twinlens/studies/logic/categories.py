"""The names of the logic study's outcomes and groups of formulas."""

EXACT = "correct (syntax)"
EQUIVALENT = "correct (semantics)"
INCORRECT = "incorrect"
IRRELEVANT = "irrelevant variables"
BAD_FORMAT = "bad format"
OUTCOMES = (EXACT, EQUIVALENT, INCORRECT, IRRELEVANT, BAD_FORMAT)

NO_XOR, FLAT_XOR, NESTED_XOR = XOR_GROUPS = ("no XOR/IFF", "XOR/IFF", "nested XOR/IFF")

BOTH_LOCAL, ONE_LOCAL = "local in both parts", "local in one part"
LOCALITIES = ("correct", BOTH_LOCAL, ONE_LOCAL, "other")


def model_name(seeds: int) -> str:
    """Claims pool the seeds, under this name."""
    return f"logic model, {seeds} seed(s)"
