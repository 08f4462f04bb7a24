"""The study's items as queries."""

from typing import Any

import pandas as pd

from twinlens.lm.query import OWN_CHOICE, Query
from twinlens.lm.tokens import Chat, encode

CHAT_REQUEST = "Complete the last line."


def item_queries(tokenizer: Any, items: pd.DataFrame) -> list[Query]:
    """Each item at its last token. Its target is the model's own, until one has been stored."""
    return [
        Query.at_last_token(
            row["item"], encode(tokenizer, prompt_of(row)), row.get("target", OWN_CHOICE)
        )
        for row in items.to_dict("records")
    ]


def prompt_of(item: dict[str, Any]) -> str | Chat:
    """In a chat the assistant has begun the last line, so its next token starts the answer."""
    if not item.get("chat"):
        return item["prompt"]
    return [
        {"role": "user", "content": f"{CHAT_REQUEST}\n{item['prompt']}"},
        {"role": "assistant", "content": item["prompt"].rpartition("\n")[2]},
    ]
