"""Reference texts, as the tokens whose log-probability each layer is asked for."""

from collections.abc import Mapping
from typing import Any

from twinlens import limits
from twinlens.arguments import one_each
from twinlens.decoder.inputs import ModelInputs
from twinlens.decoder.settings import GenerationSettings, room_for_output
from twinlens.decoder.text import require_known_tokens
from twinlens.errors import TwinlensError, warn
from twinlens.tables.inputs import SEVERAL_REFERENCES, Inputs

# By task, and then by item. An item with no reference is left out.
ReferenceTexts = dict[str | None, dict[int, str]]  # under None, those for every task
ReferenceTokens = dict[str, dict[int, list[int]]]


def reference_texts(inputs: Inputs, references: Any) -> ReferenceTexts | None:
    """Check `references`: a text for each input, or such a list under each task's name."""
    if isinstance(references, Mapping):
        lists = {t: one_each("references", texts, len(inputs)) for t, texts in references.items()}
    elif (texts := inputs.option("references", references)) is not None:
        lists = {None: texts}
    else:
        return None
    return {task: _given(texts) for task, texts in lists.items()}


def reference_tokens(
    model: Any, inputs: ModelInputs, texts: ReferenceTexts, settings: GenerationSettings
) -> ReferenceTokens:
    """Each reference's tokens, end token included."""
    if None not in texts and set(texts) != set(inputs.tasks):
        raise TwinlensError(
            f"references has the keys {list(texts)}. Give a list with a text for each input, "
            "or for speech such a list under the name of each task that is run."
        )
    end = inputs.tokenizer.eos_token_id
    end = end if end in settings.end_tokens else settings.end_tokens[0]
    room = room_for_output(model, inputs.prefix_length) or limits.ENCODER_TOKENS
    vocabulary = model.get_output_embeddings().out_features
    tokens: ReferenceTokens = {task: {} for task in inputs.tasks}
    for task in inputs.tasks:
        given = texts[None if None in texts else task]
        tokenised = inputs.reference_tokens(list(given.values())) if given else []
        for item, ids in zip(given, tokenised, strict=True):
            ids = ids if ids[-1:] == [end] else [*ids, end]
            if len(ids) > room:
                raise TwinlensError(
                    f"Reference {item} has {len(ids)} tokens, and this model writes at most {room}."
                )
            require_known_tokens(f"Reference {item}", ids, inputs.tokenizer, vocabulary)
            tokens[task][item] = ids
    return tokens


def references_about(texts: ReferenceTexts | None, count: int) -> dict[str, Any]:
    """For a table's description: each input's reference, if it has one for every task."""
    if texts is None or None not in texts:
        return {}
    return {"references": [texts[None].get(item) for item in range(count)]}


def _given(cells: list[Any]) -> dict[int, str]:
    if any(isinstance(cell, list | tuple) and len(cell) > 1 for cell in cells):
        warn(SEVERAL_REFERENCES)
    texts = {}
    for item, cell in enumerate(cells):
        first = next(iter(cell), None) if isinstance(cell, list | tuple) else cell
        if isinstance(first, str | int | float):
            texts[item] = str(first)
        elif first is not None:
            raise TwinlensError(f"Reference {item} is not text, but a {type(first).__name__}.")
    return texts
