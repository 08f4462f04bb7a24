"""What every call on a language model starts from: its checked arguments, and the model's parts."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, Unpack, cast

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from twinlens.arguments import flag, whole_number
from twinlens.errors import TwinlensError, suggest
from twinlens.lm.anatomy import Anatomy
from twinlens.lm.planning import Budget, run_queries
from twinlens.lm.query import Query
from twinlens.lm.self_check import checked_anatomy
from twinlens.lm.tokens import Speller, speller, text_tokenizer
from twinlens.models.model import Loading, Model, ModelSource, as_model
from twinlens.tables.inputs import Inputs, as_inputs

Result = TypeVar("Result")
Answer = str | int  # text that follows the prompt, or a token's id
Answers = Answer | Iterable[Answer | Iterable[Answer] | None] | None  # for all prompts, or for each
ENCODER_OPTIONS = ("encoder_layer", "language", "task", "source_language", "target_language")


class Options(Loading, total=False):
    """How the model is run.

    Args:
        max_new_tokens: With no target, explain what the model writes, up to this many tokens.
        thinking: For a chat template that has such a switch, whether the model thinks first.
        encoder_layer: In an encoder-decoder, the encoder layer that the decoder reads.
        language: As in `decoder_lens`.
        task: As in `decoder_lens`.
        source_language: As in `decoder_lens`.
        target_language: As in `decoder_lens`.
    """

    max_new_tokens: int | None
    thinking: bool | None
    encoder_layer: int | None
    language: Any
    task: str | None
    source_language: str | None
    target_language: str | None


@dataclass(frozen=True)
class Request:
    """A call's arguments, checked as far as that needs no model. Lists have each input's."""

    inputs: Inputs
    targets: list[list[Answer]]  # none for the model's own, and several for a set
    contrasts: list[list[Answer]]
    options: Mapping[str, Any]

    @classmethod
    def checked(
        cls,
        prompts: Any,
        targets: Answers,
        contrast: Answers,
        options: Mapping[str, Any],
        *more: str,
    ) -> "Request":
        """`more` names the call's other arguments that a table of prompts may have a column for."""
        if unknown := [name for name in options if name not in Options.__annotations__]:
            advice = suggest(unknown[0], Options.__annotations__)
            raise TwinlensError(f"Unknown argument {unknown[0]!r}. {advice}")
        inputs = as_inputs(prompts, "prompts", ("targets", "contrast", "language", *more))
        checked = {
            "encoder_layer": whole_number("encoder_layer", options.get("encoder_layer"), lowest=0),
            "max_new_tokens": whole_number("max_new_tokens", options.get("max_new_tokens")),
            "thinking": flag("thinking", options.get("thinking")),
        }
        given = {name: own for name, own in {**options, **checked}.items() if own is not None}
        return cls(
            inputs,
            sets_of(inputs, "targets", targets),
            sets_of(inputs, "contrast", contrast),
            given,
        )

    @property
    def loading(self) -> Loading:
        return cast(Loading, self.chosen(Loading.__annotations__))

    def chosen(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of the named options that were given."""
        return {name: self.options[name] for name in names if name in self.options}


def sets_of(inputs: Inputs, name: str, given: Any) -> list[list[Any]]:
    """Each input's values of an argument. A list has one for each input, and a set serves all."""
    if isinstance(given, set | frozenset):
        given = [given] * len(inputs)
    sets = []
    for own in inputs.option(name, given) or [None] * len(inputs):
        if isinstance(own, set | frozenset):
            own = sorted(own, key=str)
        sets.append([] if own is None else list(own) if isinstance(own, list | tuple) else [own])
    return sets


@dataclass(frozen=True)
class LanguageModel:
    """A model's checked parts, lent to one call."""

    model: Model
    anatomy: Anatomy

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        return text_tokenizer(self.model.tokenizer)

    @cached_property
    def spell(self) -> Speller:
        return speller(self.tokenizer)

    def run(
        self,
        queries: Iterable[Query],
        work: Callable[[list[Query]], Result],
        label: str,
        new_tokens: int = 0,
    ) -> Iterator[Result]:
        """`work`'s result for each batch, in no set order. It may write `new_tokens` more."""
        budget = Budget(self.model.batch_size, self.model.memory_gb)
        return run_queries(self.anatomy, queries, work, label, budget, new_tokens)


@contextmanager
def language_model(
    source: ModelSource,
    prepare: Callable[[PreTrainedModel], Anatomy] = checked_anatomy,
    **loading: Unpack[Loading],
) -> Iterator[LanguageModel]:
    model = as_model(source, **loading)
    with model.prepared(prepare) as anatomy:
        yield LanguageModel(model, anatomy)
