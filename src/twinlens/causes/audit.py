"""A trace's audit: how much of the gap its top components close, beside two other choices."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from twinlens.causes.components import Row
from twinlens.causes.gradients import Effects
from twinlens.causes.runs import Place, Runs
from twinlens.causes.stacks import PartName, Span, Stacks
from twinlens.lm.edits import random_numbers
from twinlens.metrics.bootstrap import interval, mean_draws, ratio, sum_draws

TOP_HEADS = 12
AUDITS = ("closed", "closed_direct", "closed_random")

Sets = dict[tuple[str, str], list[Place]]  # what is patched together, by group and audit
Spans = Mapping[PartName, list[Span] | None]  # None where a part is taken at all its tokens


def audited_sets(
    stacks: Stacks,
    total: Effects,
    direct: Effects,
    spans: Spans,
    top: int,
    generator: np.random.Generator,
) -> Sets:
    """For heads and for units: the top by total effect, by direct effect, and a random set."""
    sets: Sets = {}
    for group, count in (("head", TOP_HEADS), ("unit", top)):
        own = {name: places for name, places in spans.items() if group_of(name.kind) == group}
        sets[group, "closed"] = largest = _largest(total, own, count)
        if stacks.anatomy:
            sets[group, "closed_direct"] = _largest(direct, own, count)
        sets[group, "closed_random"] = random = []
        for (name, tokens), size in Counter((one.name, one.tokens) for one in largest).items():
            # A unit of an expert that neither run uses would change nothing.
            moved = total[name][tokens or slice(None)].any(0).numpy()
            pool = np.flatnonzero(moved | (not stacks.has_experts(name)))
            random += [Place(name, n, tokens) for n in random_numbers(generator, pool, size)]
    return sets


def closed_shares(sets: Sets, falls: Iterable[float], gap: float) -> dict[str, Row]:
    """By group and audit, the share of the gap that each set closes."""
    groups: dict[str, Row] = {}
    for (group, audit), fall in zip(sets, falls, strict=True):
        groups.setdefault(group, {})[audit] = fall / gap if gap else np.nan
    return groups


def effect_at(effects: Effects, place: Place) -> float:
    return float(effects[place.name][place.tokens or slice(None), place.number].sum())


def group_of(kind: str) -> str:
    """Cross-attention's heads are ranked with the others."""
    return kind.removeprefix("cross_")


class Pool:
    """Components that many prompts share, at every position. Half rank them, and half measure."""

    def __init__(self, stacks: Stacks, top: int, seed: int) -> None:
        self._stacks, self._top, self._seed = stacks, top, seed
        self._total: Effects = {}
        self._direct: Effects = {}
        self._measured: list[dict[Any, float]] = []

    def rank_on(self, total: Effects, direct: Effects) -> None:
        for sums, effects in ((self._total, total), (self._direct, direct)):
            for name, own in effects.items():
                sums[name] = sums.get(name, 0) + own.sum(0, keepdim=True)

    def measure_on(self, runs: Runs, total: Effects, direct: Effects) -> dict[str, Row]:
        """The share of this prompt's gap that the pooled sets close, by group."""
        falls = runs.falls(list(self._sets.values()))
        found: dict[Any, float] = {"gap": runs.gap}
        found |= zip(self._sets, falls, strict=True)
        for place in self._named:
            found[place, "effect"] = effect_at(total, place)
            found[place, "direct"] = effect_at(direct, place)
        self._measured.append(found)
        return {
            group: {f"pooled_{audit}": share for audit, share in shares.items()}
            for group, shares in closed_shares(self._sets, falls, runs.gap).items()
        }

    def table(self) -> pd.DataFrame:
        """Means over the measuring half, with their 95% intervals."""
        count = len(self._measured)
        values = {key: [own[key] for own in self._measured] for key in self._measured[0]}
        gap = sum_draws(values["gap"], range(count))
        audits: dict[str, Row] = {"head": {}, "unit": {}}
        for group, audit in self._sets:
            share = interval(ratio(sum_draws(values[group, audit], range(count)), gap), count)
            audits[group] |= {audit: share["value"]}
            audits[group] |= {f"{audit}_{end}": share[end] for end in ("low", "high")}

        rows = []
        for place in self._named:
            effect = interval(mean_draws(values[place, "effect"], range(count)), count)
            row = self._stacks.columns_of(place.name, place.number)
            row |= {"effect": effect["value"], "low": effect["low"], "high": effect["high"]}
            row |= {"direct": np.mean(values[place, "direct"]), "gap": gap[0] / count}
            rows.append(row | {"count": count} | audits[group_of(place.name.kind)])
        return pd.DataFrame(rows)

    @cached_property
    def _sets(self) -> Sets:
        everywhere, generator = dict.fromkeys(self._total), np.random.default_rng(self._seed)
        effects = self._total, self._direct
        return audited_sets(self._stacks, *effects, everywhere, self._top, generator)

    @property
    def _named(self) -> list[Place]:
        return self._sets["head", "closed"] + self._sets["unit", "closed"]


def _largest(effects: Effects, spans: Spans, count: int) -> list[Place]:
    found = []
    for name, own in spans.items():
        ranges: list[range | None] = [span.tokens for span in own] if own else [None]
        sums = torch.stack([effects[name][tokens or slice(None)].sum(0) for tokens in ranges])
        sizes, places = sums.nan_to_num(0).flatten().topk(min(count, sums.numel()))
        for size, place in zip(sizes.tolist(), places.tolist(), strict=True):
            span, number = divmod(place, sums.shape[1])
            found.append((size, Place(name, number, ranges[span])))
    return [place for _, place in sorted(found, key=lambda own: -own[0])[:count]]
