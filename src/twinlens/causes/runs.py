"""A question's two runs: its own, and a second one that it is told apart from."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from twinlens.causes.stacks import PartName, Span, Stacks, Visits, of_stack
from twinlens.lm.edits import Edit
from twinlens.lm.objective import Objective
from twinlens.lm.query import Question
from twinlens.lm.tokens import shared_length
from twinlens.models.batching import fitting_batch_size, in_batches
from twinlens.models.checks import require_finite
from twinlens.models.sites import Visit, visiting

Activations = dict[PartName, Tensor]  # each (branches, tokens, components, width)
FLOATS_PER_FEATURE = 48  # that one layer holds at once, for each token


class Place(NamedTuple):
    """One component at some tokens, or with none given at all of them."""

    name: PartName
    number: int = 0
    tokens: range | None = None


@dataclass(frozen=True)
class Input:
    """What a model is run on."""

    context: list[int]  # the decoder's tokens before the answer
    features: Tensor | None = None  # the encoder's token ids or sound
    blanked: Sequence[int] = ()  # tokens whose embeddings are the mean one


@dataclass(frozen=True)
class Runs:
    """`second` may have other lengths than `first`, with which its activations are aligned."""

    stacks: Stacks
    question: Question
    first: Input
    second: Input
    columns: dict[str, str] = field(default_factory=dict)  # which say what the second run is
    _recorded: Activations = field(default_factory=dict, init=False)

    @cached_property
    def objective(self) -> Objective:
        return Objective(self.question.answers, self.question.contrasts)

    @cached_property
    def value(self) -> float:
        """The objective in the first run."""
        return float(self.run(self.first))

    @cached_property
    def gap(self) -> float:
        """How far it falls in the second."""
        return self.value - float(self.run(self.second))

    @cached_property
    def spans(self) -> dict[str, list[Span]]:
        return self.stacks.spans(self.question, self.first.context + self.objective.branches[0])

    @property
    def embedding(self) -> PartName:
        """Where the input enters the first layer."""
        return PartName(self.stacks.input_stack, "residual", 0)

    @property
    def has_sound(self) -> bool:
        return self.first.features is not None and self.first.features.is_floating_point()

    def named(self, *kinds: str) -> list[PartName]:
        return self.stacks.named(*kinds, encoder_layer=self.question.columns.get("encoder_layer"))

    def run(self, given: Input, visits: Visits | None = None, copies: int = 1) -> Tensor:
        """(copies,): the objective. The decoder's batch has each copy's branches together."""
        stacks, branches = self.stacks, self.objective.branches
        by_stack = {stack: of_stack(visits or [], stack) for stack in ("encoder", "decoder")}
        by_stack[stacks.input_stack][:0] = stacks.blanking(given.blanked)

        states = None
        if given.features is not None:
            features = given.features.expand(copies, *given.features.shape)
            layer = self.question.columns.get("encoder_layer")
            states = stacks.encode(features, by_stack["encoder"], layer)
            states = states.repeat_interleave(len(branches), 0)
        ids = torch.tensor([given.context + branch for branch in branches]).repeat(copies, 1)
        logits = stacks.decode(ids, states, by_stack["decoder"], len(branches[0]) + 1)
        values = self.objective(logits.unflatten(0, (copies, -1)))
        require_finite(values, stacks.network)
        return values

    def rows(self, name: PartName) -> int:
        """How many rows of a batch one run takes in this part's stack."""
        return len(self.objective.branches) if name.stack == "decoder" else 1

    def record(
        self, given: Input, names: Iterable[PartName], more: Sequence[Visit] = ()
    ) -> Activations:
        """Those parts' activations. `more` are further visits to the same pass."""
        found: Activations = {}

        def keep(name: PartName, activations: Tensor) -> None:
            own = self.stacks.parts[name].by_component(activations, self.rows(name))
            found[name] = own.clone()

        visits = [(name, self.stacks.parts[name].visits(partial(keep, name))) for name in names]
        with visiting(more):
            self.run(given, visits)
        return found

    def in_second(self, names: Iterable[PartName]) -> Activations:
        """The second run's activations, at the tokens that stand for each of the first's."""
        if missing := [name for name in dict.fromkeys(names) if name not in self._recorded]:
            for name, own in self.record(self.second, missing).items():
                tokens = self._counterparts(name.stack, own.shape[1])
                self._recorded[name] = own[:, tokens.to(own.device)]
        return self._recorded

    def falls(self, patches: Sequence[Sequence[Place]]) -> list[float]:
        """For each patch, the objective's fall when its places take the second run's values."""
        second = self.in_second(place.name for patch in patches for place in patch)

        def measure(batch: list[int]) -> list[float]:
            places = defaultdict(list)
            for copy, index in enumerate(batch):
                for name, number, tokens in patches[index]:
                    rows, length = second[name].shape[:2]
                    axes = range(copy * rows, (copy + 1) * rows), tokens or range(length), [number]
                    places[name].append(torch.cartesian_prod(*map(torch.tensor, axes)))
            visits = []
            for name, own in places.items():
                row, token, component = (where := torch.cat(own)).unbind(1)
                values = second[name][row % self.rows(name), token, component]
                edit = Edit(self.stacks.parts[name], where, values.to)
                visits.append((name, edit.visits(len(batch) * self.rows(name))))
            return (self.value - self.run(self.first, visits, len(batch))).tolist()

        label = f"Patching item {self.question.item}"
        batches = in_batches(measure, [range(len(patches))], self.copies(), label)
        return [fall for batch in batches for fall in batch]

    def copies(self, layers: int = 1) -> int:
        """How many runs fit in one batch, where each keeps so many layers' activations."""
        stacks = self.stacks
        if stacks.runs_alone or stacks.model.batch_size:
            return 1 if stacks.runs_alone else stacks.model.batch_size or 1
        branches = self.objective.branches
        config = stacks.network.config.get_text_config(decoder=True)
        tokens = sum(own[-1].tokens.stop for own in self.spans.values()) * len(branches)
        units = max(part.count for part in stacks.parts.values())
        floats = tokens * layers * FLOATS_PER_FEATURE * units // 4
        floats += 4 * config.vocab_size * len(branches) * (len(branches[0]) + 1)
        return fitting_batch_size(4 * floats, stacks.network, stacks.model.memory_gb)

    def _counterparts(self, stack: str, length: int) -> Tensor:
        """For each token of the first run, one of the second's `length`."""
        own_length = self.spans[stack][-1].tokens.stop
        if own_length == length:
            return torch.arange(length)
        first, second = (
            given.context if given.features is None else given.features.tolist()
            for given in (self.first, self.second)
        )
        # The shared start keeps its places, and the rest is counted from the end.
        start, own = shared_start(first, second), torch.arange(own_length)
        return own.where(own < start, (own + length - own_length).clamp_min(start))


def shared_start(first: list[int], second: list[int]) -> int:
    """How many tokens both begin with, leaving each at least one more."""
    return min(shared_length(first, second), len(first) - 1, len(second) - 1)
