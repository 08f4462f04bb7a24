"""The whole answer that a model goes on to write."""

import re
from typing import Any

from twinlens.lenses.ffn.passage import Passage

END_OF_ANSWER = re.compile(r'["“”\n]')


def finish_answers(passage: Passage, tokenizer: Any, first: list[int], limit: int) -> list[str]:
    """Decode greedily from each row's first token, to a closing quote or the end of the line."""
    anatomy = passage.anatomy
    ends = anatomy.model.generation_config.eos_token_id
    ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
    written = [[token] for token in first]

    def text(row: int) -> str:
        known = [token for token in written[row] if token < len(tokenizer)]
        return tokenizer.decode(known, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    live = list(range(len(first)))
    for _ in range(limit - 1):
        going = [
            place
            for place, row in enumerate(live)
            if written[row][-1] not in ends and not END_OF_ANSWER.search(text(row))
        ]
        if not going:
            break
        passage.keep(going)
        live = [live[place] for place in going]
        logits = anatomy.logits(passage.feed([written[row][-1:] for row in live]))
        for row, token in zip(live, logits.argmax(1).tolist(), strict=True):
            written[row].append(token)
    return [END_OF_ANSWER.split(text(row))[0].strip() for row in range(len(first))]
