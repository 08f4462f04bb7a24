"""Tracing: the total effect of every word, head and unit, and an audit of that by patching."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from twinlens.arguments import flag, whole_number
from twinlens.causes.gradients import DirectEffects, Effects, total_effects
from twinlens.causes.runs import Place, Runs
from twinlens.causes.second_run import SecondRuns
from twinlens.causes.stacks import PartName, Span, Stacks, model_stacks
from twinlens.errors import TwinlensError
from twinlens.ffn.readings import Erasure, read
from twinlens.ffn.units import FfnState
from twinlens.lm.edits import random_numbers
from twinlens.lm.model import Answers, Options, Request
from twinlens.lm.rows import finished, question_columns
from twinlens.lm.self_check import check
from twinlens.metrics.bootstrap import interval, mean_draws, ratio, sum_draws
from twinlens.models.model import ModelSource

TOP_HEADS = 12
MEASURED_UNITS = 30  # one at a time. All of the `top` are patched together.
READ_TOKENS = 5
FEWEST_POOLED = 4
AUDITS = ("closed", "closed_direct", "closed_random")
COLUMNS = ["item", "kind", "stack", "layer", "index", "position", "token", "effect", "direct"]

Row = dict[str, Any]
Sets = dict[tuple[str, str], list[Place]]  # what is patched together, by group and audit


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
                pooled.rank_on(traced)
            elif can_pool:
                held_out = pooled.measure_on(traced)
            if not pool:
                own = traced.rows(second_runs.words(traced.runs), top, seed)
                rows += [row | held_out.get(_group(row["kind"]), {}) for row in own]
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
        anatomy, names = (
            runs.stacks.anatomy,
            [runs.embedding, *runs.named("head", "cross_head", "unit")],
        )
        residuals: dict[int, Tensor] = {}

        def keep(layer: int, residual: Tensor) -> None:
            residuals[layer] = (
                residual.reshape(runs.rows(names[-1]), -1, residual.shape[-1])[0].float().clone()
            )

        if anatomy:
            if anatomy.is_hooked:
                check(anatomy, [runs.question.query()], anatomy.model)
            effects = DirectEffects(runs, anatomy)
            visits = [
                (own.sites["residual"], partial(keep, n)) for n, own in enumerate(anatomy.layers)
            ]
            first = runs.record(runs.first, names, effects.recorders() + visits)
            direct = effects.of(first)
        else:
            first = runs.record(runs.first, names)
            direct = {name: torch.full(own.shape[1:3], torch.nan) for name, own in first.items()}
        second = runs.in_second(names)
        rises = {name: (first[name] >= second[name])[0, :, :, 0] for name in runs.named("unit")}
        return cls(runs, total_effects(runs, first), direct, residuals, rises)

    def rows(self, words: list[Span], top: int, seed: int) -> Iterator[Row]:
        runs, generator = self.runs, np.random.default_rng([seed, self.runs.question.item])
        spans = {
            name: runs.spans[name.stack] if name.kind == "unit" else None for name in self.total
        }
        sets = _audited_sets(runs.stacks, self.total, self.direct, spans, top, generator)
        units = sets["unit", "closed"]
        heads = [
            Place(name, head)
            for name in runs.named("head", "cross_head")
            for head in range(runs.stacks.parts[name].count)
        ]
        of_words = [Place(runs.embedding, 0, word.tokens) for word in words]

        def largest(places: list[Place], count: int) -> list[Place]:
            moved = [place for place in places if _at(self.total, place)]
            return sorted(moved, key=lambda place: -abs(_at(self.total, place)))[:count]

        alone = largest(of_words, TOP_HEADS) + largest(heads, TOP_HEADS) + units[:MEASURED_UNITS]
        falls = runs.falls([*sets.values(), *([place] for place in alone)])
        measured = dict(zip(alone, falls[len(sets) :], strict=True))
        closed = _by_group(sets, [_share(fall, runs.gap) for fall in falls[: len(sets)]])
        readings = dict(zip(units, self._readings(units), strict=True))
        labels = {place: word.label for place, word in zip(of_words, words, strict=True)}

        shared = {
            "gap": runs.gap,
            **runs.columns,
            **question_columns(runs.question, runs.stacks.spell),
        }
        for place in of_words + heads + units:
            row = runs.stacks.columns_of(place.name, place.number) | self._position(place)
            if place in labels:
                row |= {"kind": "word", "layer": None, "index": None, "token": labels[place]}
            row |= {"effect": _at(self.total, place), "direct": _at(self.direct, place)}
            row |= {"measured": measured.get(place, np.nan), "tokens": readings.get(place, [])}
            yield row | dict.fromkeys(AUDITS, np.nan) | closed.get(_group(row["kind"]), {}) | shared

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
        """What moves each unit away from the second run. An encoder has no unembedding to read by."""
        anatomy, found = self.runs.stacks.anatomy, {}
        for place in units:
            name, number, tokens = place
            if anatomy and tokens and name.stack == "decoder":
                state = FfnState.from_residual(
                    anatomy.layers[name.layer], self.residuals[name.layer][tokens]
                )
                sign = 1.0 if self.rises[name][tokens[0], number] else -1.0
                found[place] = state.units(
                    torch.tensor([[number]]), torch.full_like(state.activity.activations, sign)
                )
        if not anatomy or not found:
            return [[] for _ in units]
        [token_ids], _ = read(
            Erasure(weighted=True), anatomy.unembedding, list(found.values()), READ_TOKENS
        )
        by_unit = dict(zip(found, token_ids.tolist(), strict=True))
        return [list(map(self.runs.stacks.spell, by_unit.get(place, []))) for place in units]


class Pool:
    """Components that many prompts share, at every position. Half rank them, and half measure."""

    def __init__(self, stacks: Stacks, top: int, seed: int) -> None:
        self._stacks, self._top, self._seed = stacks, top, seed
        self.total: Effects = {}
        self.direct: Effects = {}
        self._measured: list[dict[Any, float]] = []

    def rank_on(self, traced: Traced) -> None:
        for sums, effects in ((self.total, traced.total), (self.direct, traced.direct)):
            for name, own in effects.items():
                sums[name] = sums.get(name, 0) + own.sum(0, keepdim=True)

    @cached_property
    def sets(self) -> Sets:
        everywhere, generator = dict.fromkeys(self.total), np.random.default_rng(self._seed)
        return _audited_sets(
            self._stacks, self.total, self.direct, everywhere, self._top, generator
        )

    def measure_on(self, traced: Traced) -> dict[str, Row]:
        """The share of this prompt's gap that the pooled sets close, by group."""
        falls = traced.runs.falls(list(self.sets.values()))
        found: dict[Any, float] = {
            "gap": traced.runs.gap,
            **dict(zip(self.sets, falls, strict=True)),
        }
        for place in self._named:
            found[place, "effect"], found[place, "direct"] = (
                _at(traced.total, place),
                _at(traced.direct, place),
            )
        self._measured.append(found)
        closed = _by_group(self.sets, [_share(fall, traced.runs.gap) for fall in falls])
        return {
            group: {f"pooled_{audit}": share for audit, share in own.items()}
            for group, own in closed.items()
        }

    def table(self) -> pd.DataFrame:
        items, count = range(len(self._measured)), len(self._measured)

        def values(key: Any) -> list[float]:
            return [own[key] for own in self._measured]

        gap = sum_draws(values("gap"), items)
        shares = [interval(ratio(sum_draws(values(key), items), gap), count) for key in self.sets]
        closed = _by_group(self.sets, shares)
        rows = []
        for place in self._named:
            effect = interval(mean_draws(values((place, "effect")), items), count)
            row = self._stacks.columns_of(place.name, place.number)
            row |= {"effect": effect["value"], "low": effect["low"], "high": effect["high"]}
            row |= {
                "direct": np.mean(values((place, "direct"))),
                "gap": gap[0] / count,
                "count": count,
            }
            for audit, share in closed[_group(place.name.kind)].items():
                row |= {
                    audit: share["value"],
                    f"{audit}_low": share["low"],
                    f"{audit}_high": share["high"],
                }
            rows.append(row)
        return pd.DataFrame(rows)

    @property
    def _named(self) -> list[Place]:
        return self.sets["head", "closed"] + self.sets["unit", "closed"]


def _audited_sets(
    stacks: Stacks,
    total: Effects,
    direct: Effects,
    spans: Mapping[PartName, list[Span] | None],
    top: int,
    generator: np.random.Generator,
) -> Sets:
    """For heads and for units: the top by total effect, by direct effect, and a random set."""
    sets: Sets = {}
    for group, count in (("head", TOP_HEADS), ("unit", top)):
        names = [name for name in total if _group(name.kind) == group]
        sets[group, "closed"] = largest = _largest(
            {name: total[name] for name in names}, spans, count
        )
        if stacks.anatomy:
            sets[group, "closed_direct"] = _largest(
                {name: direct[name] for name in names}, spans, count
            )
        sets[group, "closed_random"] = []
        for (name, tokens), own in Counter((place.name, place.tokens) for place in largest).items():
            # A unit of an expert that neither run uses would change nothing.
            moved = total[name][tokens or slice(None)].any(0).numpy()
            pool = np.flatnonzero(moved | (not stacks.has_experts(name)))
            sets[group, "closed_random"] += [
                Place(name, n, tokens) for n in random_numbers(generator, pool, own)
            ]
    return sets


def _largest(
    effects: Effects, spans: Mapping[PartName, list[Span] | None], count: int
) -> list[Place]:
    """Within each span, or where a part has none over all its tokens."""
    found = []
    for name, own in effects.items():
        ranges = [span.tokens for span in spans[name] or ()] or [None]
        sums = torch.stack(
            [own[tokens.start : tokens.stop].sum(0) if tokens else own.sum(0) for tokens in ranges]
        )
        sizes, places = sums.nan_to_num(0).flatten().topk(min(count, sums.numel()))
        for size, place in zip(sizes.tolist(), places.tolist(), strict=True):
            span, number = divmod(place, own.shape[1])
            found.append((size, Place(name, number, ranges[span])))
    return [place for _, place in sorted(found, key=lambda own: -own[0])[:count]]


def _at(effects: Effects, place: Place) -> float:
    return float(effects[place.name][place.tokens or slice(None), place.number].sum())


def _share(fall: float, gap: float) -> float:
    return fall / gap if gap else np.nan


def _group(kind: str) -> str:
    return kind.removeprefix("cross_")


def _by_group(sets: Sets, values: list[Any]) -> dict[str, Row]:
    groups: dict[str, Row] = {}
    for (group, audit), value in zip(sets, values, strict=True):
        groups.setdefault(group, {})[audit] = value
    return groups
