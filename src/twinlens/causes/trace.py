"""Tracing: the total effect of every word, head and unit, and an audit of that by patching."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from twinlens.arguments import flag, whole_number
from twinlens.causes.audit import (
    AUDITS,
    TOP_HEADS,
    Pool,
    audited_sets,
    closed_shares,
    effect_at,
    group_of,
)
from twinlens.causes.components import Row
from twinlens.causes.gradients import DirectEffects, Effects, total_effects
from twinlens.causes.runs import Place, Runs
from twinlens.causes.second_run import SecondRuns
from twinlens.causes.stacks import PartName, Span, model_stacks
from twinlens.errors import TwinlensError
from twinlens.ffn.readings import Erasure, read
from twinlens.ffn.units import FfnState
from twinlens.lm.model import Answers, Options, Request
from twinlens.lm.rows import finished, question_columns
from twinlens.lm.self_check import check
from twinlens.models.model import ModelSource

MEASURED_UNITS = 30  # one at a time. All of the `top` are patched together.
READ_TOKENS = 5
FEWEST_POOLED = 4
COLUMNS = ["item", "kind", "stack", "layer", "index", "position", "token", "effect", "direct"]


def trace(
    model: ModelSource,
    prompts: Any,
    targets: Answers = None,
    contrast: Answers = None,
    versus: Any = None,
    blank: Any = None,
    top: int = 30,
    *,
    pool: bool = False,
    after: Any = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Estimate how much each word, head and unit does for an answer, and check the largest.

    Args:
        model: A hub id, a folder, or a loaded model.
        prompts: As in `ffn_lens`.
        targets: The answer, whose log-probability is explained. By default the model's own.
        contrast: Another answer, whose log-probability is subtracted.
        versus: A second prompt for each, to tell it apart from.
        blank: In its place, words to blank out, or a start and an end in seconds to silence.
            With neither, the words that matter most are blanked.
        top: How many units to name.
        pool: Give the components that the prompts share, with intervals, and no prompt's own.
        after: For an encoder-decoder, the start of the output that the answer follows.
        seed: For the random control.

    Returns:
        A row for each word, each head and the top units: item, kind, stack, layer, index,
        position, token, effect, direct, measured and tokens. `closed` is the share of the `gap`
        that the top of the row's kind close together, beside `closed_direct` and `closed_random`.
    """
    request = Request.checked(prompts, targets, contrast, options, "versus", "blank")
    second_runs = SecondRuns(request, versus, blank, after)
    top, seed = whole_number("top", top), whole_number("seed", seed, lowest=0)
    can_pool = len(request.inputs) >= FEWEST_POOLED
    if flag("pool", pool) and not can_pool:
        raise TwinlensError(
            f"pool needs at least {FEWEST_POOLED} prompts: half rank, and half measure."
        )

    with model_stacks(model, request) as stacks:
        questions = list(stacks.questions(request))
        pooled, rows = Pool(stacks, top, seed), []
        for question in questions[::2] + questions[1::2]:
            traced = Traced.of(second_runs.of(question, stacks))
            held_out: dict[str, Row] = {}
            if question.item % 2 == 0:
                pooled.rank_on(traced.total, traced.direct)
            elif can_pool:
                held_out = pooled.measure_on(traced.runs, traced.total, traced.direct)
            if not pool:
                own = traced.rows(second_runs.word_effects(traced.runs), top, seed)
                rows += [row | held_out.get(group_of(row["kind"]), {}) for row in own]
        settings = {"top": top, "seed": seed}
        if pool:
            return finished(pooled.table(), "pooled_trace", request, stacks.network, settings)
        table = pd.DataFrame(rows).sort_values("item", kind="stable", ignore_index=True)
        table = table[[*COLUMNS, *table.columns.drop(COLUMNS)]]
        return finished(table, "trace", request, stacks.network, settings)


@dataclass(frozen=True)
class Traced:
    """One question's estimates."""

    runs: Runs
    total: Effects
    direct: Effects
    residuals: dict[int, Tensor]  # by the decoder's layer, as they enter its FFN
    rises: dict[PartName, Tensor]  # whether a unit is more active than in the second run

    @classmethod
    def of(cls, runs: Runs) -> "Traced":
        anatomy = runs.stacks.anatomy
        names = [runs.embedding, *runs.named("head", "cross_head", "unit")]
        residuals: dict[int, Tensor] = {}

        def keep(layer: int, residual: Tensor) -> None:
            by_branch = residual.reshape(runs.rows(names[-1]), -1, residual.shape[-1])
            residuals[layer] = by_branch[0].to(torch.float32, copy=True)

        if anatomy:
            if anatomy.is_hooked:
                check(anatomy, [runs.question.query()])
            effects = DirectEffects(runs, anatomy)
            visits = effects.recorders()
            for index, layer in enumerate(anatomy.layers):
                visits.append((layer.sites["residual"], partial(keep, index)))
            first = runs.record(runs.first, names, visits)
            direct = effects.of(first)
        else:
            first = runs.record(runs.first, names)
            direct = {name: torch.full(own.shape[1:3], torch.nan) for name, own in first.items()}
        second = runs.in_second(names)
        rises = {name: (first[name] >= second[name])[0, :, :, 0] for name in runs.named("unit")}
        return cls(runs, total_effects(runs, first), direct, residuals, rises)

    def rows(self, words: dict[Span, tuple[float, float]], top: int, seed: int) -> Iterator[Row]:
        runs, generator = self.runs, np.random.default_rng([seed, self.runs.question.item])
        spans = {
            name: runs.spans[name.stack] if name.kind == "unit" else None for name in self.total
        }
        sets = audited_sets(runs.stacks, self.total, self.direct, spans, top, generator)
        units = sets["unit", "closed"]
        heads = [
            Place(name, head)
            for name in runs.named("head", "cross_head")
            for head in range(runs.stacks.parts[name].count)
        ]
        sizes = {place: abs(effect_at(self.total, place)) for place in heads}
        largest = sorted(filter(sizes.get, heads), key=lambda place: -sizes[place])[:TOP_HEADS]
        alone = largest + units[:MEASURED_UNITS]
        falls = runs.falls([*sets.values(), *([place] for place in alone)])
        measured = dict(zip(alone, falls[len(sets) :], strict=True))
        closed = closed_shares(sets, falls[: len(sets)], runs.gap)
        readings = dict(zip(units, self._readings(units), strict=True))

        shared = {"gap": runs.gap, **runs.columns}
        shared |= question_columns(runs.question, runs.stacks.spell)
        for word, (effect, exact) in words.items():
            place = Place(runs.embedding, 0, word.tokens)
            row: Row = {"kind": "word", "stack": place.name.stack, "layer": None, "index": None}
            row |= self._position(place) | {"token": word.label, "effect": effect, "direct": np.nan}
            yield row | {"measured": exact, "tokens": [], **dict.fromkeys(AUDITS, np.nan)} | shared
        for place in heads + units:
            row = runs.stacks.columns_of(place.name, place.number) | self._position(place)
            row |= {"effect": effect_at(self.total, place), "direct": effect_at(self.direct, place)}
            row |= {"measured": measured.get(place, np.nan), "tokens": readings.get(place, [])}
            audits = dict.fromkeys(AUDITS, np.nan) | closed.get(group_of(row["kind"]), {})
            yield row | audits | shared

    def _position(self, place: Place) -> Row:
        if not place.tokens:
            return {"position": None, "token": None, "answer_token": None}
        spans = self.runs.spans[place.name.stack]
        position = next(at for at, span in enumerate(spans) if place.tokens[-1] in span.tokens)
        past_prompt = position - self.runs.question.query().start
        is_answer = place.name.stack == "decoder" and past_prompt >= 0
        answer_token = past_prompt if is_answer else None
        return {"position": position, "token": spans[position].label, "answer_token": answer_token}

    def _readings(self, units: list[Place]) -> list[list[str]]:
        """What moves each unit away from the second run. An encoder's have no tokens to read."""
        anatomy, found = self.runs.stacks.anatomy, {}
        for place in units:
            name, number, tokens = place
            if anatomy and tokens and name.stack == "decoder":
                residual = self.residuals[name.layer][tokens]
                state = FfnState.from_residual(anatomy.layers[name.layer], residual)
                sign = 1.0 if self.rises[name][tokens[0], number] else -1.0
                products = torch.full_like(state.activity.activations, sign)
                found[place] = state.units(torch.tensor([[number]]), products)
        if not anatomy or not found:
            return [[] for _ in units]
        reading = Erasure(weighted=True)
        [token_ids], _ = read(reading, anatomy.unembedding, list(found.values()), READ_TOKENS)
        by_unit = dict(zip(found, token_ids.tolist(), strict=True))
        return [list(map(self.runs.stacks.spell, by_unit.get(place, []))) for place in units]
