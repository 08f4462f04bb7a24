"""Whether a whole answer is right."""

import pandas as pd

from twinlens.text.folding import fold


def judge(items: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    """`correct` accepts any known translation, and `correct_listed` only the dictionary's own."""
    rows = items.merge(answers, on="item", validate="one_to_one")
    for column, accepted in (("correct", "answers"), ("correct_listed", "listed")):
        pairs = zip(rows["answer"], rows[accepted], strict=True)
        rows[column] = [fold(answer) in map(fold, known) for answer, known in pairs]
    return rows
