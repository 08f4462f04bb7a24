"""What a prompt is told apart from: a second prompt, or itself with some words blanked."""

from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from numbers import Real
from reprlib import repr as brief
from typing import Any

import numpy as np
import torch
from torch import Tensor

from twinlens.arguments import is_many, one_each
from twinlens.causes.gradients import total_effects
from twinlens.causes.runs import Input, Place, Runs, shared_start
from twinlens.causes.stacks import Span, Stacks
from twinlens.decoder.contexts import read_contexts
from twinlens.errors import TwinlensError
from twinlens.lm.model import ENCODER_OPTIONS, Request, sets_of
from twinlens.lm.planning import check_lengths
from twinlens.lm.prompts import answered
from twinlens.lm.query import Question
from twinlens.lm.tokens import decode, encode_text, prompt_text, shared_length
from twinlens.lm.words import Text, whole_words
from twinlens.tables.audio import RATE, load_clip
from twinlens.tables.description import input_cells
from twinlens.tables.inputs import Inputs, as_inputs

MEASURED_WORDS = 24  # are blanked one at a time. Among more, an estimate picks which.
BLANKED_WORDS = 3  # at most
RIVALS = 10


class SecondRuns:
    """A call's `versus`, `blank` and `after`, checked as far as that needs no model."""

    def __init__(self, request: Request, versus: Any, blank: Any, after: Any) -> None:
        self.request, inputs = request, request.inputs
        if versus is not None:
            given = as_inputs(versus, "versus").items
            versus = given * len(inputs) if len(given) == 1 else given
            if len(versus) != len(inputs):
                raise TwinlensError(f"Got {len(versus)} versus for {len(inputs)} inputs.")
        self._given_versus = versus
        self.versus = versus or inputs.option("versus") or [None] * len(inputs)
        if is_many(blank):
            blank = list(blank) if not isinstance(blank, set | frozenset) else blank
            if len(inputs) == 1 or all(isinstance(one, Real) for one in blank):
                blank = [list(blank)] * len(inputs)
        self.blanks = sets_of(inputs, "blank", blank)
        self.after = one_each("after", after, len(inputs))
        for item, (second, words) in enumerate(zip(self.versus, self.blanks, strict=True)):
            if second is not None and words:
                raise TwinlensError(f"Prompt {item} has both versus and blank. Give one of them.")

    def of(self, question: Question, stacks: Stacks) -> Runs:
        question = self._settled(question, stacks)
        first = Input(question.context, question.encoded.features if question.encoded else None)
        runs = Runs(stacks, question, first, first)
        if self.versus[question.item] is not None:
            return self._against_versus(runs)
        wanted = self.blanks[question.item]
        words = self._named(runs, wanted) if wanted else self._weightiest(runs)
        return self._blanked(runs, words)

    def word_effects(self, runs: Runs) -> dict[Span, tuple[float, float]]:
        """Each word's effect if it alone is blanked, or taken from versus: estimated, and exact."""
        words = self._words(runs)
        if "blanked" in runs.columns and words:
            runs = self._blanked(runs, self._to_blank(runs, words))
        estimates = _estimates(runs, words)
        chosen = np.argsort(-np.abs(estimates), kind="stable")[:MEASURED_WORDS]
        measured = np.full(len(words), np.nan)
        measured[chosen] = runs.falls([[Place(runs.embedding, 0, words[n].tokens)] for n in chosen])
        effects = np.where(np.isnan(measured), estimates, measured)
        return dict(zip(words, zip(effects, measured, strict=True), strict=True))

    def _to_blank(self, runs: Runs, words: list[Span]) -> list[Span]:
        """A clip's seconds are silenced in its samples, and not in the encoder's frames."""
        return [_stretch(at, at + 1) for at in range(len(words))] if runs.has_sound else words

    def _words(self, runs: Runs) -> list[Span]:
        """The words of the user's own text, or a clip's seconds."""
        if runs.has_sound:
            return [span for span in runs.spans["encoder"] if span.label != "silence"]
        return [Span(*word) for word in self._text(runs).words()]

    def _text(self, runs: Runs) -> Text:
        ids = runs.first.context if runs.first.features is None else runs.first.features.tolist()
        return Text(runs.stacks.tokenizer, ids, self.request.inputs.items[runs.question.item])

    def _settled(self, question: Question, stacks: Stacks) -> Question:
        """The question with its answer, if the model was to choose that."""
        if question.encoded:
            question = self._within_output(question, stacks)
        elif self.after[question.item] is not None:
            raise TwinlensError("after is for an encoder-decoder. Add those words to the prompt.")
        if stacks.anatomy:
            check_lengths(stacks.anatomy, [question.query()], 0)
        if question.answers:
            return question
        top = int(_next_logits(stacks, question).argmax())
        if [top] in question.contrasts:
            raise TwinlensError(
                f"Prompt {question.item}'s contrast is the model's own choice. Give a target."
            )
        return replace(question, answers=[[top]])

    def _within_output(self, question: Question, stacks: Stacks) -> Question:
        """A target that is a word of the model's own output is explained where it stands there."""
        assert question.encoded
        encoded, tokenizer = question.encoded, stacks.tokenizer
        after, targets = self.after[question.item], self.request.targets[question.item]
        start: list[int] = []
        if after:
            space = " " * encoded.features.is_floating_point()  # as a transcript starts
            start = encode_text(tokenizer, space + after.strip(), add_bos=False)
        elif after is None and len(targets) == 1 and _holds(encoded.output, targets[0]):
            found = Text(tokenizer, encoded.generated).occurrences(str(targets[0]))
            start = encoded.generated[: found[0].start] if found else []
            start = start[:-1] if start and stacks.spell(start[-1]) == " " else start
        columns = {**question.columns, "after": decode(tokenizer, start).strip() or None}
        begun = replace(
            question, context=encoded.prefix + start, answers=[], contrasts=[], columns=columns
        )
        options = {"max_new_tokens": len(encoded.generated), **self.request.options}
        return answered(begun, replace(self.request, options=options), tokenizer, stacks.network)

    def _against_versus(self, runs: Runs) -> Runs:
        question, tokenizer = runs.question, runs.stacks.tokenizer
        versus = self.versus[question.item]
        if runs.has_sound and self._given_versus is None:
            versus = self.request.inputs.versus_clips()[question.item]
        if question.encoded:
            second = Input(question.context, _features(runs, versus))
        else:
            Inputs([versus]).for_model(speech=False)
            text = prompt_text(tokenizer, versus, self.request.options.get("thinking"))
            if runs.stacks.spell(question.context[-1]) != " ":  # a last space is the answer's
                text = text.removesuffix(" ")
            second = Input(encode_text(tokenizer, text, isinstance(versus, str)))
        _check_alignment(runs, second)
        return replace(runs, second=second, columns={"versus": input_cells(Inputs([versus]))[0]})

    def _named(self, runs: Runs, wanted: list[Any]) -> list[Span]:
        """Every occurrence of some words. For a clip, stretches whose tokens count samples."""
        item = runs.question.item
        wanted = [one for own in wanted for one in (own if is_many(own) else [own])]
        if runs.has_sound:
            assert runs.question.encoded
            seconds = float(runs.question.encoded.columns["end"])
            is_numbers = len(wanted) % 2 == 0 and all(isinstance(one, Real) for one in wanted)
            pairs = np.reshape(wanted if is_numbers else [], (-1, 2))
            if not is_numbers or not all(0 <= start < min(end, seconds) for start, end in pairs):
                raise TwinlensError(
                    f"blank must be a start and an end within the clip's {seconds:.1f} seconds, "
                    f"not {brief(wanted)} (item {item})."
                )
            return [_stretch(start, end) for start, end in pairs]
        text, words = self._text(runs), []
        for word in map(str, wanted):
            if not word.strip() or not (found := text.occurrences(word)):
                raise TwinlensError(
                    f"blank: item {item}'s text, {brief(text.text)}, does not hold {word!r}."
                )
            words += [Span(word.strip(), tokens) for tokens in found]
        return words

    def _blanked(self, runs: Runs, words: list[Span]) -> Runs:
        tokens = [token for word in words for token in word.tokens]
        if runs.has_sound:
            item = runs.question.item
            samples = load_clip(self.request.inputs.clips()[item], f"Clip {item}").copy()
            samples[[token for token in tokens if token < len(samples)]] = 0
            second = replace(runs.first, features=_features(runs, samples))
        else:
            second = replace(runs.first, blanked=sorted(set(tokens)))
        labels = dict.fromkeys(
            word.label for word in sorted(words, key=lambda word: word.tokens.start)
        )
        return replace(runs, second=second, columns={"blanked": ", ".join(labels)})

    def _weightiest(self, runs: Runs) -> list[Span]:
        """The words that do most to set the answer apart from its rivals.

        A word that the earlier ones foretell, such as "of", carries little however much the model
        needs it there. So each effect is weighted by the word's surprisal.
        """
        stacks, question = runs.stacks, runs.question
        words = self._words(runs)
        if not stacks.has_encoder and len(words) > 1:  # the last token must stay to be answered
            words = [word for word in words if word.tokens.stop < len(question.context)]
        if not words:
            raise TwinlensError(f"Prompt {question.item} has no word to blank. Give versus.")
        to_blank = self._to_blank(runs, words)
        if not question.contrasts:
            runs = replace(runs, question=_with_rivals(stacks, question))
        every_word = self._blanked(runs, to_blank)

        weights = np.ones(len(words))
        if not stacks.has_encoder:
            surprisals = _surprisals(stacks, question.context)
            weights = np.array([float(surprisals[word.tokens].sum()) for word in words])
        candidates = np.arange(len(words))
        if len(words) > MEASURED_WORDS:
            with suppress(TwinlensError):  # with no gradients, all are measured
                candidates = np.argsort(-_estimates(every_word, words) * weights)[:MEASURED_WORDS]
        patches = [[Place(runs.embedding, 0, words[index].tokens)] for index in candidates]
        scores = np.array(every_word.falls(patches)) * weights[candidates]
        best = np.argsort(-scores)[:BLANKED_WORDS]
        return [
            to_blank[candidates[n]] for n in best if n == best[0] or scores[n] > scores[best[0]] / 2
        ]


def _holds(output: str, target: str | int) -> bool:
    return isinstance(target, str) and bool(whole_words(target).search(output))


def _stretch(start: float, end: float) -> Span:
    return Span(f"{start:g}–{end:g} s", range(round(start * RATE), round(min(end, 3600) * RATE)))


def _features(runs: Runs, given: Any) -> Tensor:
    """Another input, as the encoder takes it under the question's own settings."""
    settings = {name: own for name, own in runs.question.columns.items() if name in ENCODER_OPTIONS}
    [context] = read_contexts(runs.stacks.model, Inputs([given]), max_new_tokens=1, **settings)
    return context.features


def _check_alignment(runs: Runs, second: Input) -> None:
    """Prompts of different lengths must differ in one stretch, between a shared start and end."""
    item = runs.question.item
    ours, theirs = (
        torch.tensor(own.context) if own.features is None else own.features
        for own in (runs.first, second)
    )
    if torch.equal(ours, theirs):
        raise TwinlensError(f"Prompt {item} and its versus are the same, so nothing differs.")
    if ours.shape == theirs.shape:
        return
    if runs.has_sound:
        raise TwinlensError(f"Clip {item} and its versus differ in length. Cut them alike.")
    first, other = ours.tolist(), theirs.tolist()
    start = shared_start(first, other)
    end = shared_length(first[start:][::-1], other[start:][::-1])
    middles = first[start : len(first) - end], other[start : len(other) - end]
    if not end or SequenceMatcher(None, *middles).find_longest_match().size > 2:
        raise TwinlensError(
            f"Prompt {item} has {len(first)} tokens and its versus {len(other)}, and they cannot "
            f"be aligned: they {'differ in several places' if end else 'do not end alike'}. "
            "Choose words with as many tokens, or use blank."
        )


def _next_logits(stacks: Stacks, question: Question) -> Tensor:
    states = None if question.encoder_states is None else question.encoder_states[None]
    return stacks.decode(torch.tensor([question.context]), states, [], 1)[0, 0]


def _with_rivals(stacks: Stacks, question: Question) -> Question:
    """A word that only calls for some answer of this sort raises the answer's rivals too."""
    if len(question.answers[0]) > 1:
        return question
    own = {answer[0] for answer in question.answers}
    likeliest = (
        _next_logits(stacks, question).argsort(descending=True)[: RIVALS + len(own)].tolist()
    )
    return replace(
        question, contrasts=[[token] for token in likeliest if token not in own][:RIVALS]
    )


def _surprisals(stacks: Stacks, ids: list[int]) -> Tensor:
    """Each token's, in nats. Nothing foretells the first, which gets the mean."""
    logits = stacks.decode(torch.tensor([ids]), None, [], len(ids))[0, :-1].cpu()
    later = torch.nn.functional.cross_entropy(
        logits, torch.tensor(ids[1:], dtype=torch.long), reduction="none"
    )
    return torch.cat([later.mean().nan_to_num(1)[None], later])


def _estimates(runs: Runs, words: list[Span]) -> np.ndarray:
    """To first order, the effect of giving each word its embeddings from the second run."""
    [effects] = total_effects(runs, runs.record(runs.first, [runs.embedding]), [0]).values()
    return np.array([float(effects[word.tokens].sum()) for word in words])
