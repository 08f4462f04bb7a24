"""Which token is explained, and against which other."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from reprlib import repr as brief
from typing import Any

from twinlens.arguments import is_many, is_whole, one_each, plain, whole_number
from twinlens.decoder.contexts import decoder_contexts
from twinlens.errors import TwinlensError, suggest, warn
from twinlens.lm.anatomy import Anatomy
from twinlens.lm.query import NO_CONTRAST, OWN_CHOICE, Query
from twinlens.lm.tokens import decode, encode, shared_length, text_tokenizer, token_text
from twinlens.tables.inputs import Inputs

Answer = str | int | None  # text that follows the prompt, a token id, or nothing


@dataclass(frozen=True)
class Aim:
    """`target` and `contrast` each follow `context`. No target means the model's own choice."""

    context: list[int]
    target: int | None
    contrast: int | None
    cut: str | None  # a text of which only the first token is explained


def aim(encode: Callable[[str], list[int]], target: Answer, contrast: Answer, item: int) -> Aim:
    """`encode` tokenises the prompt together with a text that follows it."""
    prompt = encode("")
    if isinstance(target, str) and isinstance(contrast, str):
        return _where_they_differ(encode(target), encode(contrast), item)
    text = target if isinstance(target, str) else contrast
    if not isinstance(text, str):
        return Aim(prompt, _id(target), _id(contrast), None)

    # Tokenised together, the text may take in the prompt's last space.
    joint = encode(text)
    shared = shared_length(prompt, joint)
    if not 0 < shared < len(joint):
        raise TwinlensError(f"{text!r} does not start a token of its own after prompt {item}.")
    target, contrast = (joint[shared] if one is text else one for one in (target, contrast))
    cut = text if len(joint) > shared + 1 else None
    return Aim(joint[:shared], _id(target), _id(contrast), cut)


def check_answer(name: str, answer: Any, vocabulary: int) -> None:
    is_id = type(answer) is int and 0 <= answer < vocabulary
    if not (answer is None or is_id or isinstance(answer, str)):
        raise TwinlensError(f"{name} {answer!r} is neither text nor an id below {vocabulary}.")


def _where_they_differ(target: list[int], contrast: list[int], item: int) -> Aim:
    shared = shared_length(target, contrast)
    if not 0 < shared < min(len(target), len(contrast)):
        raise TwinlensError(
            f"Prompt {item}'s target and contrast have no token at which they differ: one is the "
            "start of the other. Add to the shorter what should follow it, such as a full stop."
        )
    return Aim(target[:shared], target[shared], contrast[shared], None)


def _id(answer: Answer) -> int | None:
    return None if answer is None else int(answer)


ALL = "all"

Wanted = list[int | str]  # token indices, substrings or ALL


def positions_for_each(positions: Any, count: int) -> list[Wanted] | None:
    """Check the argument. A list of indices serves every prompt; any other is one for each."""
    if positions is None:
        return None
    given = [plain(one) for one in positions] if is_many(positions) else [plain(positions)]
    is_flat = not any(map(is_many, given))
    if all(map(is_whole, given)) or (is_flat and (count == 1 or not is_many(positions))):
        return [_wanted(given)] * count
    each = one_each("positions", given, count)
    return [_wanted(list(own) if is_many(own) else [own]) for own in each]


def find_positions(
    tokenizer: Any, ids: list[int], wanted: Wanted, item: int, first: int = 0
) -> list[int]:
    """Indices into `ids`, in order. ALL starts at `first`."""
    found: set[int] = set()
    for one in wanted:
        if one == ALL:
            found.update(range(first, len(ids)))
        elif isinstance(one, str):
            found.add(_last_token_of(one, tokenizer, ids, item))
        elif -len(ids) <= one < len(ids):
            found.add(one % len(ids))
        else:
            raise TwinlensError(f"Prompt {item} has {len(ids)} tokens, so no position {one}.")
    return sorted(found)


def _wanted(given: list[Any]) -> Wanted:
    given = [plain(one) for one in given]
    if not given or not all(is_whole(one) or (isinstance(one, str) and one) for one in given):
        raise TwinlensError(
            f"positions must be token indices, a substring or {ALL!r}, not {brief(given)}."
        )
    return [one if isinstance(one, str) else int(one) for one in given]


def _last_token_of(text: str, tokenizer: Any, ids: list[int], item: int) -> int:
    """The token that completes the text's last occurrence: earlier ones are often examples."""

    def occurrences(index: int) -> int:
        return decode(tokenizer, ids[: index + 1]).count(text)

    if not (total := occurrences(len(ids) - 1)):
        whole = brief(decode(tokenizer, ids))
        raise TwinlensError(f"positions: item {item}'s text, {whole}, does not hold {text!r}.")
    return bisect_left(range(len(ids)), total, key=occurrences)


POSITIONS_AT_ONCE = 512  # each keeps every layer's activations


@dataclass(frozen=True)
class Decoding:
    """How an encoder-decoder is run. `decoder_lens` explains each."""

    encoder_layer: int | None = None
    language: Any = None
    task: str | None = None
    source_language: str | None = None
    target_language: str | None = None
    max_new_tokens: int | None = None

    @classmethod
    def named(cls, arguments: Mapping[str, Any]) -> "Decoding":
        """From a call's further keyword arguments."""
        known = [own.name for own in fields(cls)]
        if unknown := [name for name in arguments if name not in known]:
            raise TwinlensError(f"Unknown argument {unknown[0]!r}. {suggest(unknown[0], known)}")
        return cls(**arguments)


@dataclass(frozen=True)
class Question:
    """Each list has a value for each input."""

    inputs: Inputs
    targets: list[Answer] | None = None
    contrasts: list[Answer] | None = None
    positions: list[Wanted] | None = None
    decoding: Decoding = field(default_factory=Decoding)


def ask(
    inputs: Inputs, targets: Any, contrast: Any, positions: Any, decoding: Decoding
) -> Question:
    """Check a call's arguments, as far as that needs no model."""
    encoder_layer = whole_number("encoder_layer", decoding.encoder_layer, lowest=0)
    max_new_tokens = whole_number("max_new_tokens", decoding.max_new_tokens)
    return Question(
        inputs,
        inputs.option("targets", targets),
        inputs.option("contrast", contrast),
        positions_for_each(positions, len(inputs)),
        replace(decoding, encoder_layer=encoder_layer, max_new_tokens=max_new_tokens),
    )


def queries_of(question: Question, anatomy: Anatomy, processor: Any) -> Iterator[Query]:
    """A query for each input, or several where it has very many positions."""
    for name, answers in (("Target", question.targets), ("Contrast", question.contrasts)):
        for answer in answers or ():
            check_answer(name, answer, anatomy.unembedding.vocabulary)
    tokenizer = text_tokenizer(processor)
    cut: list[str] = []

    def aim_for(item: int, encode_with: Callable[[str], list[int]]) -> Aim:
        target = question.targets[item] if question.targets else None
        contrast = question.contrasts[item] if question.contrasts else None
        found = aim(encode_with, target, contrast, item)
        if found.contrast is not None and found.contrast == found.target:
            raise TwinlensError(f"Prompt {item}'s target and contrast are the same token.")
        if found.cut is not None:
            first = found.target if found.cut is target else found.contrast
            cut.append(f"{token_text(tokenizer, first or 0)!r} of {found.cut!r} (item {item})")
        return found

    make = _after_encoder if anatomy.has_encoder else _after_prompt
    yield from make(question, anatomy, processor, tokenizer, aim_for)
    if cut:
        more = f", and so on for {len(cut) - 3} more" if len(cut) > 3 else ""
        warn(
            f"Only the first token of an answer is explained: {', '.join(cut[:3])}{more}. "
            "To tell two answers that begin alike apart, give one as the contrast."
        )


AimFor = Callable[[int, Callable[[str], list[int]]], Aim]


def _after_prompt(
    question: Question, anatomy: Anatomy, _: Any, tokenizer: Any, aim_for: AimFor
) -> Iterator[Query]:
    if unused := [name for name, value in asdict(question.decoding).items() if value is not None]:
        warn(f"{' and '.join(unused)}: no effect on a decoder-only model.")
    embedded = len(anatomy.model.get_input_embeddings().weight)
    for item, prompt in enumerate(question.inputs.for_model(speech=False).items):
        if isinstance(prompt, str) and not prompt.strip():
            raise TwinlensError(f"{_place(question, item)} is empty.")
        found = aim_for(item, partial(encode, tokenizer, prompt))
        ids = found.context
        if (highest := max(*ids, found.target or 0, found.contrast or 0)) >= embedded:
            raise TwinlensError(
                f"{_place(question, item)} has the token {token_text(tokenizer, highest)!r}, which "
                "the tokenizer knows and the model does not. Call `resize_token_embeddings`."
            )
        wanted: Wanted = question.positions[item] if question.positions else [-1]
        positions = find_positions(tokenizer, ids, wanted, item)
        has_answer = found.target is not None or found.contrast is not None
        ids_differ = has_answer and ids != encode(tokenizer, prompt)
        own_choices = [OWN_CHOICE] * len(ids)
        yield from _in_pieces(item, ids, positions, found, own_choices, ids_differ=ids_differ)


def _after_encoder(
    question: Question, anatomy: Anatomy, processor: Any, tokenizer: Any, aim_for: AimFor
) -> Iterator[Query]:
    """The decoder reads its forced prefix, and then what the DecoderLens wrote."""
    options = asdict(question.decoding)
    contexts = decoder_contexts(anatomy.model, processor, question.inputs, **options)
    for item, context in enumerate(contexts):
        found = aim_for(item, partial(_prefix_and_text, tokenizer, context.prefix))
        written = context.prefix + context.generated
        ids, positions = found.context, [len(found.context) - 1]
        if question.positions:
            if ids != context.prefix:
                raise TwinlensError(
                    f"Item {item}'s target and contrast begin alike, so they differ at one place "
                    "only. Leave out positions, or give the two tokens that differ."
                )
            ids = written[:-1]
            wanted = question.positions[item]
            positions = find_positions(tokenizer, ids, wanted, item, len(context.prefix) - 1)
        output = decode(tokenizer, context.generated, skip_special_tokens=True).strip()
        shared = {"encoder_states": context.states, "ids_differ": True, "output": output}
        yield from _in_pieces(item, ids, positions, found, written[1:], **shared)


def _place(question: Question, item: int) -> str:
    return question.inputs.place(item).replace("Input", "Prompt", 1)


def _prefix_and_text(tokenizer: Any, prefix: list[int], text: str) -> list[int]:
    return prefix + (tokenizer(text, add_special_tokens=False)["input_ids"] if text else [])


def _in_pieces(
    item: int, ids: list[int], positions: list[int], found: Aim, next_tokens: list[int], **more: Any
) -> Iterator[Query]:
    """Where no target is given, a position's is in `next_tokens`."""
    contrast = NO_CONTRAST if found.contrast is None else found.contrast
    for start in range(0, len(positions), POSITIONS_AT_ONCE):
        own = positions[start : start + POSITIONS_AT_ONCE]
        targets = [next_tokens[place] if found.target is None else found.target for place in own]
        yield Query(item, ids, own, targets, contrast, **more)
