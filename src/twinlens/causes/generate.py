"""Steering: let the model write with chosen units or heads changed, beside its own text."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import pandas as pd
import torch
from torch import Tensor
from transformers import GenerationConfig, GenerationMixin
from transformers.modeling_outputs import BaseModelOutput

from twinlens.arguments import finite_number, whole_number
from twinlens.causes.recall import Recalled
from twinlens.causes.second_run import SecondRuns
from twinlens.causes.stacks import Stacks, Visits, model_stacks, of_stack
from twinlens.decoder.halves import TOKEN_SETTINGS
from twinlens.decoder.rules import LEAST_ROOM, OPEN_ROOM, ends_in_loop
from twinlens.errors import TwinlensError
from twinlens.lm.edits import Edit, Part
from twinlens.lm.model import LanguageModel, Options, Request
from twinlens.lm.passes import Batch, end_tokens, write_greedily
from twinlens.lm.query import Query, Question
from twinlens.lm.rows import finished
from twinlens.lm.tokens import decode
from twinlens.models.model import ModelSource
from twinlens.models.sites import Visit, visiting

CONTINUATION = 32  # tokens after a plain text, which a model may never end
is_looping = partial(ends_in_loop, loop_tokens=LEAST_ROOM)


def generate(  # type: ignore[misc]
    model: ModelSource,
    prompts: Any,
    units: Any = None,
    scale: float = 0.0,
    max_new_tokens: int | None = None,
    *,
    versus: Any = None,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Write text greedily, as the model is and with some of its units or heads changed.

    Args:
        model: A hub id, a folder, or a loaded model.
        prompts: As in `ffn_lens`.
        units: Rows of any table that names units or heads, each changed at its own position; or
            (layer, unit) pairs. Those with no position are changed at every token.
        scale: What their activations are multiplied by.
        max_new_tokens: By default a whole reply, or 32 tokens after a plain text.
        versus: A second prompt for each. In place of scaling, the units take their values from it.

    Returns:
        A row for each prompt: item, output_before, output, and whether that was `truncated`.
    """
    request = Request.checked(prompts, None, None, options, "versus")
    scale, cap = finite_number("scale", scale), whole_number("max_new_tokens", max_new_tokens)
    recalled = None if units is None else Recalled(request, units, for_all_prompts=True)
    request = recalled.request if recalled else request
    second_runs = SecondRuns(request, versus, None, None)
    if any(own is not None for own in second_runs.versus) and (scale or not recalled):
        raise TwinlensError("versus gives `units` their values, so it needs them, and no scale.")

    with model_stacks(model, request) as stacks:
        questions = list(stacks.questions(request))
        limit = cap or _room(stacks, request, questions)
        before = _write(stacks, questions, limit)
        after = dict(before)
        for item in recalled.rows if recalled else ():
            assert recalled
            recalled.refuse_mix_up(item, stacks.network, "keep only the columns that name them")
            visits = _steering(stacks, recalled, questions[item], before[item], scale, second_runs)
            after |= _write(stacks, [questions[item]], limit, visits)

        ends, rows = end_tokens(stacks.network, stacks.tokenizer), []
        for item in recalled.rows if recalled else sorted(before):
            question, texts = questions[item], {"output_before": before, "output": after}
            row = {name: _text(stacks, question, own[item], ends) for name, own in texts.items()}
            rows.append({"item": item, **row, "truncated": after[item][-1] not in ends})
            rows[-1] |= {name: own for name, own in question.columns.items() if own is not None}
        settings = {"scale": scale, "max_new_tokens": limit}
        return finished(pd.DataFrame(rows), "generate", request, stacks.network, settings)


def _room(stacks: Stacks, request: Request, questions: list[Question]) -> int:
    is_plain_text = all(isinstance(own, str) for own in request.inputs.items)
    wanted = CONTINUATION if is_plain_text and not stacks.has_encoder else OPEN_ROOM
    config = stacks.network.config.get_text_config(decoder=True)
    limits = (
        getattr(config, name, 0) for name in ("max_target_positions", "max_position_embeddings")
    )
    longest = max(len(question.context) for question in questions)
    return max(1, min([wanted, *(limit - longest for limit in limits if limit)]))


def _write(
    stacks: Stacks, questions: Sequence[Question], limit: int, visits: Visits | None = None
) -> dict[int, list[int]]:
    """Each item's tokens. `visits` count the tokens of one prompt, so it is the only one."""
    if stacks.has_encoder or not stacks.anatomy:
        return {
            own.item: _write_after_encoder(stacks, own, limit, visits or []) for own in questions
        }
    anatomy = stacks.anatomy

    def write(queries: list[Query]) -> dict[int, list[int]]:
        batch = Batch(anatomy, queries)
        with visiting(of_stack(visits or [], "decoder")):
            first = anatomy.unembedding.logits(batch.feed(batch.pending)[:, -1]).argmax(1).tolist()
            written = write_greedily(batch, stacks.tokenizer, first, limit, is_looping)
        return {query.item: own for query, own in zip(queries, written, strict=True)}

    queries = [Query.at_last_token(own.item, own.context) for own in questions]
    batches = LanguageModel(stacks.model, anatomy).run(queries, write, "Writing", limit)
    return {item: tokens for batch in batches for item, tokens in batch.items()}


def _write_after_encoder(
    stacks: Stacks, question: Question, limit: int, visits: Visits
) -> list[int]:
    """As the DecoderLens writes: with the checkpoint's bans, and no control on repetition."""
    assert question.encoded
    states, start = stacks.states_of(question, visits), len(question.context)
    kept = {name: getattr(stacks.network.generation_config, name) for name in TOKEN_SETTINGS}
    kept |= {"forced_bos_token_id": None, "decoder_start_token_id": question.context[0]}
    plain = copy.copy(stacks.network)
    plain.generation_config = GenerationConfig(**kept, max_new_tokens=limit)

    def stop(tokens: Tensor, _: Tensor | None) -> Tensor:
        return torch.tensor([is_looping(tokens[0, start:].tolist())], device=tokens.device)

    with visiting(of_stack(visits, "decoder")):
        written = GenerationMixin.generate(
            plain,
            encoder_outputs=BaseModelOutput(states),
            decoder_input_ids=torch.tensor([question.context], device=plain.device),
            stopping_criteria=[stop],
        )
    return written[0, start:].tolist()


def _steering(
    stacks: Stacks,
    recalled: Recalled,
    question: Question,
    written: list[int],
    scale: float,
    second_runs: SecondRuns,
) -> Visits:
    """Positions in the reply are those of the model's own, `written`."""
    ids, has_versus = question.context + written, second_runs.versus[question.item] is not None
    query = Query(question.item, ids, [len(question.context) - 1], [], question)
    chosen, values = recalled.chosen(query, stacks), {}
    if has_versus:
        runs = second_runs.of(replace(question, answers=[]), stacks)
        values = runs.in_second(name for name, _ in chosen)

    visits = []
    for (name, tokens), numbers in chosen.items():
        is_open = name.stack == "decoder" and tokens == range(len(ids))
        change = values[name][0] if has_versus else scale
        part = stacks.parts[name]
        visits.append((name, _as_it_writes(part, None if is_open else tokens, numbers, change)))
    return visits


def _as_it_writes(
    part: Part, tokens: range | None, numbers: list[int], change: float | Tensor
) -> list[Visit]:
    """`change` is a factor, or (tokens, components, width) values, whose last token's go on."""
    done = 0

    def steer(activations: Tensor) -> Tensor | None:
        nonlocal done
        length = part.by_component(activations, 1).shape[1]
        start = done if length == 1 else 0  # with no cache, a model is given all tokens each time
        done = start + length
        here = [at for at in range(length) if tokens is None or start + at in tokens]
        if not here:
            return None
        places = torch.cartesian_prod(*map(torch.tensor, ([0], here, numbers)))
        if not isinstance(change, Tensor):
            return Edit(part, places, lambda own: own * change).applied(activations, 1)
        values = change[(start + places[:, 1]).clamp_max(len(change) - 1), places[:, 2]]
        return Edit(part, places, values.to).applied(activations, 1)

    return part.visits(steer)


def _text(stacks: Stacks, question: Question, tokens: list[int], ends: set[int]) -> str:
    """Decoded with the prompt, since some tokenizers drop the space at the start of a text."""
    spell = partial(decode, stacks.tokenizer, skip_special_tokens=True)
    tokens = tokens[:-1] if tokens[-1] in ends else tokens
    text = spell(question.context + tokens).removeprefix(spell(question.context))
    return text.strip() if stacks.has_encoder else text
