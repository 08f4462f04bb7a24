"""What a table's rows say of how they were made, held against the call that is given them."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from transformers import PreTrainedModel

from twinlens.arguments import cell_text, is_whole
from twinlens.causes.components import (
    Row,
    components_in,
    input_of,
    number_in,
    position_in,
    refuse_other_weights,
    rows_by_item,
    rows_of,
)
from twinlens.causes.stacks import PartName, Stacks
from twinlens.errors import TwinlensError
from twinlens.lm.model import ENCODER_OPTIONS, Request
from twinlens.lm.prompts import distinct_query
from twinlens.lm.query import Query, Question
from twinlens.tables.cells import as_list
from twinlens.tables.description import input_cells

# One prompt's components: their numbers, by part and by the tokens at which they lie.
Chosen = dict[tuple[PartName, range], list[int]]


class Recalled:
    """`rows` has each item's rows, and `request` the table's settings where the call gave none."""

    def __init__(self, request: Request, units: Any, *, for_all_prompts: bool = False) -> None:
        """With `for_all_prompts`, the rows of a lone item serve every prompt."""
        self._prompts, rows = input_cells(request.inputs), rows_of(units)
        self._given, self._has_same_weights = set(self._prompts), False
        self._is_shared = for_all_prompts and len({input_of(row) for row in rows}) == 1
        self._is_shared &= len({row.get("item") for row in rows}) == 1
        rows = [row | {"item": None} for row in rows] if self._is_shared else rows
        self.rows = rows_by_item(rows, self._prompts)
        if not any(True for own in self.rows.values() for row in own for _ in components_in(row)):
            raise TwinlensError("These rows name no unit and no head.")
        options = dict(request.options)
        for name in {*ENCODER_OPTIONS, "thinking"} - set(options):
            each = {item: {row.get(name) for row in own} for item, own in self.rows.items()}
            values = set().union(*each.values())
            if len(values) == 1:
                value: Any = values.pop()
                options[name] = int(value) if is_whole(value) else value
            elif name == "language" and all(len(own) == 1 for own in each.values()):
                options[name] = [each.get(item, {None}).pop() for item in range(len(self._prompts))]
            else:
                raise TwinlensError(f"These rows differ in their {name}. Keep those of one.")
        self.request = replace(
            request, options={name: own for name, own in options.items() if own is not None}
        )

    def is_same(self, item: int) -> bool:
        """Whether the item's prompt is the one that its rows were made from."""
        return input_of(self.rows[item][0]) in (None, self._prompts[item])

    def refuse_mix_up(self, item: int, network: PreTrainedModel, on_purpose: str) -> None:
        """Units of other weights, or of another of these prompts, are most likely a slip."""
        row = self.rows[item][0]
        if not self._has_same_weights:  # all rows are of one model
            refuse_other_weights(row, network, on_purpose)
            self._has_same_weights = True
        if not self._is_shared and not self.is_same(item) and input_of(row) in self._given:
            raise TwinlensError(
                f"Item {item} of units was made from another of these prompts. Give them in the "
                f"table's order. To carry units across on purpose, {on_purpose}."
            )

    def with_targets(self, network: PreTrainedModel) -> Request:
        """The request, with the table's answers for other prompts. A mix-up is refused."""
        targets, contrasts = list(self.request.targets), list(self.request.contrasts)
        for item, rows in self.rows.items():
            row = rows[0]
            answer, rival = (_text(row.get(name)) for name in ("answer", "contrast_answer"))
            if not targets[item]:
                self.refuse_mix_up(item, network, "give `targets`")
                if self.is_same(item):
                    continue
                if not answer or any(
                    own.get("target_set") or own.get("contrast_set") for own in rows
                ):
                    raise TwinlensError(
                        f"Item {item} of units was made from another prompt. To carry its units "
                        "to this one, give `targets`."
                    )
                targets[item] = [answer]
            is_tables = [str(own).strip() for own in targets[item]] == [(answer or "").strip()]
            if rival and is_tables and not contrasts[item] and not row.get("contrast_set"):
                contrasts[item] = [rival]
        return replace(self.request, targets=targets, contrasts=contrasts)

    def query(self, question: Question) -> Query:
        """On its own prompt, a table's answer is taken token for token, unless another is given."""
        item = question.item
        if self.request.targets[item] or not self.is_same(item):
            return distinct_query(question)
        stored = _stored(question, self.rows[item])
        if self.request.contrasts[item]:
            stored = replace(stored, contrasts=question.contrasts, columns=question.columns)
        return distinct_query(stored)

    def chosen(self, query: Query, stacks: Stacks) -> Chosen:
        """Where the item's components lie in its query."""
        assert query.question
        spans, is_same = stacks.spans(query.question, query.ids), self.is_same(query.item)
        labels = {stack: [span.label for span in own] for stack, own in spans.items()}
        found: dict[tuple[PartName, range], set[int]] = defaultdict(set)
        for row in self.rows[query.item]:
            for component in components_in(row):
                name, number = stacks.number_of(component)
                own = spans[name.stack]
                position = position_in(component, labels[name.stack], query.positions[0], is_same)
                tokens = range(own[-1].tokens.stop) if position is None else own[position].tokens
                found[name, tokens].add(number)
        order = sorted(found, key=lambda place: (place[0], place[1].start, place[1].stop))
        return {place: sorted(found[place]) for place in order}


def _stored(question: Question, rows: list[Row]) -> Question:
    """The question that the rows were made from."""
    contexts = {tuple(as_list(row.get("input_ids")) or ()) for row in rows}
    ids = list(contexts.pop()) or question.as_typed or question.context
    whole = {tuple(as_list(row.get("answer_ids")) or ()) for row in rows} - {()}
    is_lens = "kind" not in rows[0]
    positions = [number_in(row, "position") for row in rows] if is_lens else [None] * len(rows)
    if question.encoded and not whole and None not in positions:
        last = max(filter(None, positions), default=0)
        ids = ids[: last + 1]  # the rest is output that may change

    # Away from the answer, the model's own choice is another token than the one to measure.
    about_answer = [
        row
        for row, position in zip(rows, positions, strict=True)
        if position in (None, len(ids) - 1) or row.get("answer") is not None
    ]
    targets = whole or {_tokens(row, "target") for row in about_answer} - {()}
    contrasts = {_tokens(row, "contrast") for row in rows} - {()}
    if contexts or len(targets) > 1 or len(contrasts) > 1:
        raise TwinlensError(f"Item {question.item}'s rows have several targets. Give `targets`.")
    tokens = list(next(iter(targets), ()))
    return replace(
        question,
        context=ids[: len(ids) - len(tokens) + 1] if whole else ids,
        answers=[tokens] if whole else [[token] for token in tokens],
        contrasts=[[token] for token in next(iter(contrasts), ())],
        as_typed=question.as_typed or question.context,
        columns={
            **question.columns,
            **{name: _text(rows[0].get(name)) for name in ("answer", "contrast_answer")},
        },
    )


def _tokens(row: Row, name: str) -> tuple[int, ...]:
    one = number_in(row, name)
    return tuple(as_list(row.get(f"{name}_set")) or ([] if one is None else [one]))


def _text(cell: Any) -> str | None:
    """pandas reads an answer such as 1889 back from a CSV as a number."""
    return None if cell is None else cell_text("An answer", cell)
