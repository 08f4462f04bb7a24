"""Ablation: zero chosen units or heads, and see what the model then predicts."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from twinlens.arguments import whole_number
from twinlens.causes.recall import Chosen, Recalled
from twinlens.causes.stacks import PartName, Stacks, Visits, model_stacks, of_stack
from twinlens.lm.edits import Edit, random_numbers
from twinlens.lm.model import Answers, LanguageModel, Options, Request
from twinlens.lm.passes import Trials
from twinlens.lm.query import Query, Question, Target, entropy, settled_targets, token_sets
from twinlens.lm.rows import finished, joined, position_rows
from twinlens.models.model import ModelSource

Run = Callable[[Visits], Tensor]  # a batch's logits, (positions, vocabulary), under these visits


def ablate(
    model: ModelSource,
    prompts: Any,
    units: Any,
    *,
    targets: Answers = None,
    contrast: Answers = None,
    others: Any = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Zero the units or heads that a table names, beside two controls.

    Args:
        model: A hub id, a folder, or a loaded model.
        prompts: Those that the table was made from, or others to carry its units to.
        units: Rows of `ffn_lens`, `ffn_chain`, `trace` or `patch`, or (layer, unit) pairs. All of
            an item's rows are ablated together, each at its own position.
        targets: The answer to measure, if not the table's own.
        contrast: Another answer, if not the table's own. Adds the target's `lead` over it.
        others: Prompts on which to measure the damage. By default, for each prompt the next.
        seed: For the random control.

    Returns:
        A row for each item and answer token, with the target's centred logit, probability and
        rank before and after. The same follow for as many components at the same places: drawn
        at random, and matched on their activations.
    """
    recalled = Recalled(Request.checked(prompts, targets, contrast, options), units)
    seed = whole_number("seed", seed, lowest=0)
    if others is not None:
        others = Request.checked(others, None, None, recalled.request.options)

    with model_stacks(model, recalled.request) as stacks:
        questions = list(stacks.questions(recalled.with_targets(stacks.network)))
        queries, chosen = [], {}
        for item in recalled.rows:
            query = recalled.query(questions[item])
            chosen[item] = recalled.chosen(query, stacks)
            queries.append(_from_first_edit(query, chosen[item]))

        def compare(queries: list[Query], run: Run) -> pd.DataFrame:
            return _compare(stacks, queries, run, [chosen[query.item] for query in queries], seed)

        table = joined(_in_batches(stacks, queries, compare, "Ablating"))
        if others or len(questions) > 1:
            given = list(stacks.questions(others)) if others else None
            bystanders = {
                item: given or [questions[(item + 1) % len(questions)]] for item in chosen
            }
            table = table.join(_damage(stacks, chosen, bystanders), on="item")
        return finished(table, "ablate", recalled.request, stacks.network, {"seed": seed})


def _from_first_edit(query: Query, chosen: Chosen) -> Query:
    """The query without the answer's tokens that come before anything is changed."""
    first = min((tokens[0] * (name.stack == "decoder") for name, tokens in chosen), default=0)
    skipped = sum(position < first for position in query.positions)
    positions, targets = query.positions[skipped:], query.targets[skipped:]
    return replace(query, positions=positions, targets=targets, edited_from=first)


def _in_batches(
    stacks: Stacks,
    queries: list[Query],
    work: Callable[[list[Query], Run], pd.DataFrame],
    label: str,
) -> Iterator[pd.DataFrame]:
    if stacks.has_encoder or not stacks.anatomy:
        return (work([query], partial(_through_encoder, stacks, query)) for query in queries)
    anatomy = stacks.anatomy

    def batched(queries: list[Query]) -> pd.DataFrame:
        trials, capped = Trials(anatomy, queries), anatomy.unembedding.capped
        return work(queries, lambda visits: capped(trials.logits(of_stack(visits, "decoder"))))

    return LanguageModel(stacks.model, anatomy).run(queries, batched, label)


def _through_encoder(stacks: Stacks, query: Query, visits: Visits) -> Tensor:
    assert query.question
    ids, states = torch.tensor([query.ids]), stacks.states_of(query.question, visits)
    return stacks.decode(ids, states, of_stack(visits, "decoder"), len(query.positions))[0].cpu()


def _offsets(query: Query, name: PartName, tokens: range) -> Tensor:
    """A batch is padded on the left, so the decoder's tokens are counted from the end."""
    return torch.tensor(tokens) - len(query.ids) * (name.stack == "decoder")


def _zeroing(stacks: Stacks, queries: list[Query], chosen: Sequence[Chosen]) -> Visits:
    places = defaultdict(list)
    for row, (query, own) in enumerate(zip(queries, chosen, strict=True)):
        for (name, tokens), numbers in own.items():
            axes = torch.tensor([row]), _offsets(query, name, tokens), torch.tensor(numbers)
            places[name].append(torch.cartesian_prod(*axes))
    edits = {name: Edit(stacks.parts[name], torch.cat(own)) for name, own in places.items()}
    return [(name, edit.visits(len(queries))) for name, edit in edits.items()]


def _compare(
    stacks: Stacks, queries: list[Query], run: Run, chosen: list[Chosen], seed: int
) -> pd.DataFrame:
    sizes: dict[tuple[int, PartName, range], np.ndarray] = {}

    def note_sizes(name: PartName, activations: Tensor) -> None:
        """A unit's activation or the length of a head's output, over the tokens in question."""
        own = stacks.parts[name].by_component(activations, len(queries)).float()
        own = own[..., 0] if name.kind == "unit" else own.norm(dim=-1)
        for row, query in enumerate(queries):
            for tokens in (tokens for part, tokens in chosen[row] if part == name):
                at_tokens = own[row, _offsets(query, name, tokens).to(own.device)]
                sizes[row, name, tokens] = at_tokens.mean(0).cpu().numpy()

    names = {name for own in chosen for name, _ in own}
    before = run([(name, stacks.parts[name].visits(partial(note_sizes, name))) for name in names])

    random: list[Chosen] = [{} for _ in queries]
    matched: list[Chosen] = [{} for _ in queries]
    for row, query in enumerate(queries):
        generator = np.random.default_rng([seed, query.item])  # so that batches do not matter
        for place, numbers in chosen[row].items():
            own = sizes[row, *place]
            # A unit of an expert that is not in use would change nothing.
            pool = np.flatnonzero(own) if stacks.has_experts(place[0]) else np.arange(len(own))
            pool = np.setdiff1d(pool, numbers) if len(pool) >= 2 * len(numbers) else pool
            random[row][place] = random_numbers(generator, pool, len(numbers))
            matched[row][place] = _nearest(own, numbers, pool)

    targets = settled_targets(queries, before)
    table = position_rows(queries, targets, before, stacks.spell)
    for kind in ("unit", "head"):
        counts = {
            query.item: sum(len(own) for (name, _), own in chosen[row].items() if kind in name.kind)
            for row, query in enumerate(queries)
        }
        table[f"{kind}s_ablated"] = table["item"].map(counts)
    table = table.assign(**_standing(before, targets, "{}_before"))
    for prefix, zeroed in (("", chosen), ("random_", random), ("matched_", matched)):
        after = run(_zeroing(stacks, queries, zeroed))
        table = table.assign(**_standing(after, targets, prefix + "{}_after"))
        table[f"{prefix}prediction"] = after.argmax(1)
        table[f"{prefix}prediction_token"] = table[f"{prefix}prediction"].map(stacks.spell)
    return table


def _nearest(sizes: np.ndarray, numbers: list[int], pool: np.ndarray) -> list[int]:
    """For each component, another of the pool that is as active as it is."""
    found = []
    for number in numbers[: len(pool)]:
        nearest = np.abs(sizes[pool] - sizes[number]).argmin()
        found.append(int(pool[nearest]))
        pool = np.delete(pool, nearest)
    return found


def _standing(logits: Tensor, targets: list[Target], pattern: str) -> dict[str, np.ndarray]:
    """Logits are centred, since zeroing units shifts them all, which changes no prediction."""
    logits = logits - logits.mean(1, keepdim=True)
    tokens, contrast = token_sets(targets)
    measures = {"logit": tokens.logit(logits), "probability": tokens.probability(logits)}
    measures |= {"rank": tokens.rank(logits), "entropy": entropy(logits)}
    if not contrast.is_empty.all():
        measures["contrast_logit"] = contrast.logit(logits)
        measures["lead"] = measures["logit"] - measures["contrast_logit"]
    return {pattern.format(name): values.numpy() for name, values in measures.items()}


def _damage(
    stacks: Stacks, chosen: dict[int, Chosen], bystanders: dict[int, list[Question]]
) -> pd.DataFrame:
    """What each item's components do to other prompts' next tokens, when zeroed all along them."""
    queries = [
        replace(replace(other, answers=[], contrasts=[]).query(), item=item, edited_from=0)
        for item, own in bystanders.items()
        for other in own
    ]

    def everywhere(query: Query) -> Chosen:
        states = query.encoder_states
        lengths = {"decoder": len(query.ids), "encoder": 0 if states is None else len(states)}
        spread: Chosen = defaultdict(list)
        for (name, _), numbers in chosen[query.item].items():
            spread[name, range(lengths[name.stack])] += numbers
        return spread

    def measure(queries: list[Query], run: Run) -> pd.DataFrame:
        before = run([]).log_softmax(1)
        after = run(_zeroing(stacks, queries, list(map(everywhere, queries)))).log_softmax(1)
        columns = {"others_changed": before.argmax(1) != after.argmax(1)}
        columns["others_kl"] = (before.exp() * (before - after)).sum(1)
        return pd.DataFrame(columns, [query.item for query in queries])

    return pd.concat(_in_batches(stacks, queries, measure, "Damage")).groupby(level=0).mean()
