"""From a call's prompts and answers to token ids. An answer never changes how a prompt is cut."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from twinlens.decoder.contexts import DecoderContext, read_contexts
from twinlens.errors import TwinlensError, warn
from twinlens.lm.model import ENCODER_OPTIONS, Answer, LanguageModel, Request
from twinlens.lm.passes import Batch, Trials, own_logits, write_greedily
from twinlens.lm.query import Query, Question, Target, settled_targets, token_sets
from twinlens.lm.tokens import encode_text, prompt_text, text_tokenizer, token_text
from twinlens.lm.words import ALL, Text, Wanted, find_positions, whole_words
from twinlens.models.model import Model

POSITIONS_AT_ONCE = 512  # each keeps every layer's activations
SEARCHED_TOKENS = 200  # of the likeliest, for one that starts with a space

Tokenise = Callable[[str], list[int]]  # an answer's text, as it follows the prompt


def questions_of(request: Request, lm: LanguageModel) -> Iterable[Question]:
    """One for each input, in order."""
    if lm.anatomy.has_encoder:
        return questions_after_encoder(request, lm.model, lm.anatomy.model)
    _check_answers(request, lm.anatomy.model)
    if unused := request.chosen(ENCODER_OPTIONS):
        warn(f"{' and '.join(unused)}: no effect on a decoder-only model.")
    prompts = request.inputs.for_model(speech=False).items
    spellings = [_spellings_after(request, lm, item) for item in range(len(prompts))]
    return _with_own_answers(request, lm, _likelier(lm, spellings))


def questions_after_encoder(
    request: Request, model: Model, network: PreTrainedModel
) -> Iterator[Question]:
    """The decoder is given its forced prefix. Its own answer is what the DecoderLens writes."""
    _check_answers(request, network)
    tokenizer = text_tokenizer(model.tokenizer)
    options = request.chosen([*ENCODER_OPTIONS, "max_new_tokens"])
    contexts = read_contexts(model, request.inputs, **options)
    for item, context in enumerate(contexts):
        start = Question(item, context.prefix, [], [], context.states, context)
        start = replace(start, columns=_settings(request, context))
        yield answered(start, request, tokenizer, network)


def answered(
    start: Question, request: Request, tokenizer: PreTrainedTokenizerBase, network: PreTrainedModel
) -> Question:
    """An encoder-decoder's question, with its answers. Without a target, it goes on as it wrote."""
    assert start.encoded
    tokenise = partial(encode_text, tokenizer, add_bos=False)
    spellings = _spellings(start, request, tokenizer, tokenise, ("", " "))

    def likelihood(question: Question) -> float:
        return sum(_log_probability(own, own_logits(network, own)) for own in _weighed(question))

    question = (max(spellings, key=likelihood) if spellings[1:] else spellings[0]).checked()
    written = start.encoded.prefix + start.encoded.generated
    if question.answers or written[: len(start.context)] != start.context:
        return question
    own = written[len(start.context) :][: request.options.get("max_new_tokens", 1)]
    return replace(question, answers=[own] if own else [])


def queries_of(
    request: Request, lm: LanguageModel, positions: Sequence[Wanted] | None = None
) -> Iterator[Query]:
    """A query for each input, or several where it has very many positions."""
    for question in questions_of(request, lm):
        query = distinct_query(question)
        if positions:
            query = _at_positions(query, question, positions[question.item], request, lm)
        for start in range(0, len(query.positions), POSITIONS_AT_ONCE):
            piece = slice(start, start + POSITIONS_AT_ONCE)
            yield replace(query, positions=query.positions[piece], targets=query.targets[piece])


def distinct_query(question: Question) -> Query:
    """Its query, unless the first tokens of sets leave nothing on one side to compare."""
    query = question.query()
    first = query.targets[0]
    if (question.answers and not first.tokens) or (question.contrasts and not first.contrast):
        raise TwinlensError(
            f"No one token tells prompt {question.item}'s targets from its contrasts. "
            "`trace` and `patch` weigh the whole answers."
        )
    return query


def _spellings_after(request: Request, lm: LanguageModel, item: int) -> list[Question]:
    """A space at the end of a prompt belongs to its answer, as tokenizers have it."""
    prompt, tokenizer = request.inputs.items[item], lm.tokenizer
    place = request.inputs.place(item).replace("Input", "Prompt", 1)
    if isinstance(prompt, str) and not prompt.strip():
        raise TwinlensError(f"{place} is empty.")
    encode = partial(encode_text, tokenizer, add_bos=isinstance(prompt, str))
    text = prompt_text(tokenizer, prompt, request.options.get("thinking"))
    ids_given = [own for own in request.targets[item] if isinstance(own, int)]
    gives_space = text.endswith(" ") and all(lm.spell(own).startswith(" ") for own in ids_given)
    stem = text[:-1] if gives_space else text
    context = encode(stem)

    def tokenise(answer: str) -> list[int]:
        together = encode(stem + answer)
        if together[: len(context)] == context:
            return together[len(context) :]
        return encode_text(tokenizer, answer, add_bos=False)

    spaces = (" ",) if gives_space else ("",) if text[-1].isspace() else ("", " ")
    as_typed = encode(text) if gives_space else None
    start = Question(item, context, as_typed=as_typed, columns=request.chosen(["thinking"]))
    spellings = _spellings(start, request, tokenizer, tokenise, spaces)
    answers = spellings[0].answers + spellings[0].contrasts
    if gives_space and answers and all(own[1:] and lm.spell(own[0]) == " " for own in answers):
        # A space that is a token by itself has been typed already.
        typed = replace(start, context=context + answers[0][:1], as_typed=None)
        spellings = _spellings(typed, request, tokenizer, lambda own: tokenise(own)[1:], spaces)

    highest = max(token for ids in (context, *answers) for token in ids)
    if highest >= len(lm.anatomy.model.get_input_embeddings().weight):
        raise TwinlensError(
            f"{place} has the token {lm.spell(highest)!r}, which the tokenizer knows and the "
            "model does not. Call `resize_token_embeddings`."
        )
    return spellings


def _spellings(
    start: Question,
    request: Request,
    tokenizer: PreTrainedTokenizerBase,
    tokenise: Tokenise,
    spaces: Sequence[str],
) -> list[Question]:
    """The question with each of `spaces` before those answers that do not start with one."""

    def spelled(answers: list[Answer], space: str) -> list[Answer]:
        return [space + own if isinstance(own, str) and own[:1].strip() else own for own in answers]

    def tokens(answer: Answer) -> tuple[int, ...]:
        ids = tokenise(answer) if isinstance(answer, str) else [answer]
        is_unknown = isinstance(answer, str) and tokenizer.unk_token_id in ids
        if not ids or (is_unknown and tokenizer.unk_token not in str(answer)):
            raise TwinlensError(f"This model has no tokens for {answer!r} (item {start.item}).")
        return tuple(ids)

    def text(answers: list[Answer]) -> str | None:
        texts = [own if isinstance(own, str) else token_text(tokenizer, own) for own in answers]
        return " | ".join(texts) or None

    questions: list[Question] = []
    for space in spaces:
        sides = [spelled(own[start.item], space) for own in (request.targets, request.contrasts)]
        answers, contrasts = (list(map(list, dict.fromkeys(map(tokens, own)))) for own in sides)
        if not any((own.answers, own.contrasts) == (answers, contrasts) for own in questions):
            named = {"answer": text(sides[0]), "contrast_answer": text(sides[1])}
            questions.append(
                replace(
                    start, answers=answers, contrasts=contrasts, columns={**start.columns, **named}
                )
            )
    return questions


def _weighed(question: Question) -> list[Query]:
    """What a spelling is judged by: the whole of its first answer, and of its first contrast."""
    sides = question.answers[:1] + question.contrasts[:1]
    return [replace(question, answers=[own], contrasts=[]).query() for own in sides]


def _log_probability(query: Query, logits: Tensor) -> float:
    tokens, _ = token_sets(query.targets)
    return float((tokens.logit(logits) - logits.logsumexp(1).cpu()).sum())


def _likelier(lm: LanguageModel, spellings: list[list[Question]]) -> list[Question]:
    """Of each item's spellings, the one that the model finds likelier."""
    totals: dict[int, float] = defaultdict(float)
    rivals = [question for own in spellings if own[1:] for question in own]
    queries = [replace(own, question=rival) for rival in rivals for own in _weighed(rival)]

    def weigh(queries: list[Query]) -> None:
        logits = lm.anatomy.unembedding.capped(Trials(lm.anatomy, queries).logits())
        sizes = [len(query.positions) for query in queries]
        for query, own in zip(queries, logits.split(sizes), strict=True):
            totals[id(query.question)] += _log_probability(query, own)

    list(lm.run(queries, weigh, "Spelling"))
    return [max(own, key=lambda question: totals[id(question)]).checked() for own in spellings]


def _with_own_answers(request: Request, lm: LanguageModel, given: list[Question]) -> list[Question]:
    """Let the model write where one token of its own choice is not all that was asked for."""
    limit = request.options.get("max_new_tokens", 1)
    questions = list(given)

    def begin_with_space(queries: list[Query]) -> None:
        logits = Trials(lm.anatomy, queries).logits()
        likeliest = logits.topk(min(SEARCHED_TOKENS, logits.shape[1])).indices.tolist()
        for query, tokens in zip(queries, likeliest, strict=True):
            own = questions[query.item]
            token = next((token for token in tokens if lm.spell(token).startswith(" ")), None)
            if token is None or lm.spell(token) == " ":
                questions[query.item] = replace(own, context=own.as_typed or own.context)
            else:
                questions[query.item] = replace(own, answers=[[token]])

    def write(queries: list[Query]) -> None:
        batch = Batch(lm.anatomy, queries)
        logits = lm.anatomy.unembedding.logits(batch.feed(batch.pending)[:, -1])
        first = [target.tokens[0] for target in settled_targets(queries, logits)]
        for query, own in zip(
            queries, write_greedily(batch, lm.tokenizer, first, limit), strict=True
        ):
            questions[query.item] = replace(questions[query.item], answers=[own])

    untargeted = [own.item for own in given if not own.answers]
    spaced = [
        Query.at_last_token(item, given[item].context)
        for item in untargeted
        if given[item].as_typed
    ]
    list(lm.run(spaced, begin_with_space, "Answering"))
    if limit > 1:
        list(lm.run([questions[item].query() for item in untargeted], write, "Answering", limit))
    return questions


def _at_positions(
    query: Query, question: Question, wanted: Wanted, request: Request, lm: LanguageModel
) -> Query:
    """The query, read where the user asks. A given target is looked for at each such place."""
    first = query.targets[0]
    is_given = bool(request.targets[query.item])
    if encoded := question.encoded:
        if query.positions[0] != len(encoded.prefix) - 1:
            raise TwinlensError(
                f"Item {query.item}'s target and contrast begin alike, so they differ at one place "
                "only. Leave out positions, or give the two tokens that differ."
            )
        written = encoded.prefix + encoded.generated
        text = Text(lm.tokenizer, written[:-1])
        _refuse_source_words(wanted, text, request.inputs.items[query.item])
        positions = find_positions(text, wanted, query.item, len(encoded.prefix) - 1)
        own = [Target((written[position + 1],), first.contrast) for position in positions]
        targets = [first] * len(positions) if is_given else own
        return replace(query, ids=written[:-1], positions=positions, targets=targets)

    last = query.positions[0]
    text = Text(lm.tokenizer, query.ids[: last + 1], request.inputs.items[query.item])
    positions = find_positions(text, wanted, query.item)
    earlier = [position for position in positions if position < last]
    targets = [first if is_given else Target((), first.contrast)] * len(earlier)
    if last not in positions:
        return replace(query, positions=earlier, targets=targets)
    return replace(query, positions=earlier + query.positions, targets=targets + query.targets)


def _refuse_source_words(wanted: Wanted, output: Text, source: Any) -> None:
    for piece in wanted:
        if isinstance(piece, str) and piece != ALL and isinstance(source, str):
            whole = whole_words(piece)
            if whole.search(source) and not whole.search(output.text):
                raise TwinlensError(
                    f"positions: {piece!r} is in the input, and this lens reads the decoder, so "
                    "its positions are the output's. `trace` and `patch` reach the input's words."
                )


def _settings(request: Request, context: DecoderContext) -> dict[str, Any]:
    """What it takes to run the encoder in the same way again."""
    settled = {name: own for name, own in context.columns.items() if name in ENCODER_OPTIONS}
    return request.chosen(["encoder_layer"]) | settled


def _check_answers(request: Request, network: PreTrainedModel) -> None:
    vocabulary = network.config.get_text_config(decoder=True).vocab_size
    for name, sets in (("Target", request.targets), ("Contrast", request.contrasts)):
        for answer in (answer for own in sets for answer in own):
            if not (isinstance(answer, str) or (type(answer) is int and 0 <= answer < vocabulary)):
                raise TwinlensError(
                    f"{name} {answer!r} is neither text nor an id below {vocabulary}."
                )
