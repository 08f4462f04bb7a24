"""The whole answer that a model goes on to write."""

import re
from typing import Any

from twinlens.lm.passes import Batch
from twinlens.lm.tokens import decode

END_OF_ANSWER = re.compile(r'["“”\n]')


def finish_answers(batch: Batch, tokenizer: Any, first: list[int], limit: int) -> list[str]:
    """Decode greedily from each row's first token, to a closing quote or the end of the line."""
    ends = batch.anatomy.model.generation_config.eos_token_id
    ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
    written = [[token] for token in first]

    def text(row: int) -> str:
        return decode(tokenizer, written[row], skip_special_tokens=True)

    def has_ended(row: int) -> bool:
        return written[row][-1] in ends or bool(END_OF_ANSWER.search(text(row)))

    in_batch = list(range(len(first)))
    for _ in range(limit - 1):
        going_on = [place for place, row in enumerate(in_batch) if not has_ended(row)]
        if not going_on:
            break
        batch.keep(going_on)
        in_batch = [in_batch[place] for place in going_on]
        normed = batch.feed([written[row][-1:] for row in in_batch])[:, -1]
        tokens = batch.anatomy.unembedding.logits(normed).argmax(1).tolist()
        for row, token in zip(in_batch, tokens, strict=True):
            written[row].append(token)
    return [END_OF_ANSWER.split(text(row))[0].strip() for row in range(len(first))]
