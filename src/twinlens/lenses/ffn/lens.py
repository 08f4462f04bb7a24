"""The FFN Lens: what each layer's most useful units read from the residual stream."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import regex
import torch

from twinlens.datasets.lexicon import load_lexicon
from twinlens.errors import TwinlensError, require_positive
from twinlens.lenses.ffn.answers import finish_answers
from twinlens.lenses.ffn.checks import checked_anatomy
from twinlens.lenses.ffn.families import family_of
from twinlens.lenses.ffn.passage import plan_batches
from twinlens.lenses.ffn.reading import check_keys, critical_count, read_out, speller, through_keys
from twinlens.lenses.ffn.stages import Lexicon, stage_of
from twinlens.lenses.ffn.tokens import encode_prompts, text_tokenizer
from twinlens.lenses.ffn.trace import trace
from twinlens.models.batching import in_batches
from twinlens.models.kernels import use_cpu_kernels
from twinlens.models.loading import ModelSource, Placement, opened

ANSWER_TOKENS = 8


def ffn_lens(
    model: ModelSource,
    prompts: str | Iterable[str],
    *,
    targets: str | int | Iterable[str | int | None] | None = None,
    k: int | None = None,
    keys: str = "gate",
    top: int = 5,
    source_words: str | Iterable[str] | None = None,
    lexicon: str | Path = "packaged",
    min_votes: int = 1,
    device: str | None = None,
    dtype: str | torch.dtype | None = None,
    batch_size: int | None = None,
    memory_gb: float | None = None,
    revision: str | None = None,
    allow_pickle: bool = False,
) -> pd.DataFrame:
    """Read each layer at the last token of each prompt: a row per prompt and layer.

    Args:
        model: A hub id, a folder, or a loaded (model, tokenizer) pair.
        targets: For each prompt, a token id or the text that follows it. By default the model's
            own first token.
        k: How many critical units to keep. By default 1% of the hidden size.
        keys: `gate`, `up` or `both`, each with the input norm folded in, or the `raw` gate rows.
        top: How many tokens to read.
        source_words: For each prompt, the English word in question. Adds a `stage` column.
        lexicon: For stages: `packaged`, `official` (downloaded), or a mirror folder.
        batch_size: Prompts at a time. By default, as many as fit in `memory_gb`.

    Returns:
        The columns item, layer, target, contribution, units, token_ids and tokens.
        `attrs["target_text"]` spells each target.
    """
    require_positive(k=k, top=top, min_votes=min_votes, batch_size=batch_size, memory_gb=memory_gb)
    check_keys(keys)
    prompts = [prompts] if isinstance(prompts, str) else list(prompts)
    if not prompts:
        raise TwinlensError("There are no prompts.")
    wanted = _one_each(targets, "targets", len(prompts))
    words = _one_each(source_words, "source words", len(prompts))
    known = None if source_words is None else Lexicon(load_lexicon(lexicon))

    placement = Placement(device, dtype, revision, allow_pickle)
    with opened(model, family_of, placement) as (net, processor):
        anatomy, tokenizer = checked_anatomy(net), text_tokenizer(processor)
        count, spell = critical_count(anatomy, k), speller(tokenizer)
        if top > anatomy.vocabulary:
            raise TwinlensError(f"top is {top}, but this model has {anatomy.vocabulary} tokens.")
        ids, target_ids = encode_prompts(tokenizer, prompts, wanted, anatomy.vocabulary)
        answers: dict[int, str] = {}

        def read(items: list[int]) -> pd.DataFrame:
            batch = [ids[item] for item in items], [target_ids[item] for item in items]
            parts, passage = trace(anatomy, *batch, count)
            if known:
                written = finish_answers(passage, tokenizer, parts.target.tolist(), ANSWER_TOKENS)
                answers.update(zip(items, written, strict=True))
            del passage
            projected = through_keys(anatomy, parts.residual, parts.units, keys)
            token_ids = read_out(anatomy, projected.flatten(0, 1), top).tolist()
            layers = range(len(anatomy.layers))
            rows = pd.MultiIndex.from_product([items, layers], names=["item", "layer"])
            return rows.to_frame(index=False).assign(
                target=parts.target.repeat_interleave(len(layers)).numpy(),
                contribution=parts.contribution.flatten().numpy(),
                units=parts.units.flatten(0, 1).tolist(),
                token_ids=token_ids,
                tokens=spell(token_ids),
            )

        groups, size = plan_batches(anatomy, ids, ANSWER_TOKENS if known else 0, memory_gb)
        use_cpu_kernels(net)
        table = pd.concat(in_batches(read, groups, batch_size or size, "FFN Lens"))

    table = table.sort_values(["item", "layer"], ignore_index=True)
    used = table["target"].unique().tolist()
    table.attrs["target_text"] = dict(zip(used, spell([used])[0], strict=True))
    if known:
        said = [_answer(wanted[item], answers[item]) for item in range(len(prompts))]
        table["stage"] = [
            stage_of(tokens, words[item], said[item], known, min_votes) if helped else None
            for item, tokens, helped in zip(
                table["item"], table["tokens"], table["contribution"] > 0, strict=True
            )
        ]
    return table


def _answer(target: Any, written: str) -> str:
    """The target if it was given as text, or else what the model wrote before any punctuation."""
    return target if isinstance(target, str) else regex.split(r"\p{Term}", written)[0]


def _one_each(values: Any, name: str, count: int) -> Sequence[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values] * count
    values = values.tolist() if hasattr(values, "tolist") else list(values)
    if len(values) != count:
        raise TwinlensError(f"Got {len(values)} {name} for {count} prompts.")
    return values
