"""The `stage` column of a lens table."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import regex

from twinlens.arguments import whole_number
from twinlens.datasets.lexicon import load_lexicon
from twinlens.errors import TwinlensError, warn
from twinlens.ffn.stages import Lexicon, stage_of
from twinlens.lm.answers import finish_answers
from twinlens.lm.passes import Batch
from twinlens.lm.prompts import Question
from twinlens.lm.query import Query

ANSWER_TOKENS = 8


@dataclass(frozen=True)
class Staging:
    """A stage is judged against the item's source word, and against its answer."""

    question: Question
    words: list[str | None]
    lexicon: Lexicon
    min_votes: int
    answers: dict[int, str] = field(default_factory=dict)

    @classmethod
    def if_asked(
        cls, question: Question, source_words: Any, lexicon: str | Path, min_votes: int
    ) -> "Staging | None":
        min_votes = whole_number("min_votes", min_votes)
        words = question.inputs.option("source_words", source_words)
        if words is None:
            if lexicon != "packaged" or min_votes != 1:
                warn("lexicon and min_votes have no effect without source_words.")
            return None
        if question.positions:
            raise TwinlensError(
                "Stages are defined at the last token, so give source_words or positions, not both."
            )
        if odd := [word for word in words if not isinstance(word, str | None)]:
            raise TwinlensError(f"source_words must be text, not {odd[0]!r}.")
        return cls(question, words, Lexicon(load_lexicon(lexicon)), min_votes)

    def note_answers(
        self, batch: Batch, queries: list[Query], tokenizer: Any, first_tokens: list[int]
    ) -> None:
        """An answer is the target if that is text, or what the model writes before punctuation."""
        written = [query.output or "" for query in queries]
        if not batch.anatomy.has_encoder:
            written = finish_answers(batch, tokenizer, first_tokens, ANSWER_TOKENS)
        for query, text in zip(queries, written, strict=True):
            target = self.question.targets[query.item] if self.question.targets else None
            is_text = isinstance(target, str)
            self.answers[query.item] = str(target) if is_text else regex.split(r"\p{Term}", text)[0]

    def stages(self, table: pd.DataFrame) -> list[str | None]:
        """Only a layer whose FFN raised the logit has one."""
        rows = zip(table["item"], table["tokens"], table["contribution"], strict=True)
        return [
            stage_of(tokens, word, self.answers[item], self.lexicon, self.min_votes)
            if contribution > 0 and (word := self.words[item])
            else None
            for item, tokens, contribution in rows
        ]
