"""What a decoder reads and writes under the DecoderLens, for a lens that looks inside it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from twinlens.decoder.encoder import top_site
from twinlens.decoder.families import family_of
from twinlens.decoder.reader import Reader, model_inputs
from twinlens.errors import TwinlensError
from twinlens.tables.inputs import Inputs, as_inputs


@dataclass(frozen=True)
class DecoderContext:
    states: Tensor  # (positions, width): normed, without padding, on the model's device
    prefix: list[int]  # the tokens that the decoder is given
    generated: list[int]  # those that it then writes, with its end token if it reached one


def decoder_contexts(
    model: Any,
    processor: Any,
    inputs: Any,
    *,
    encoder_layer: int | None = None,
    language: str | Sequence[str] | None = None,
    task: str | None = None,
    source_language: str | None = None,
    target_language: str | None = None,
    max_new_tokens: int | None = None,
    batch_size: int | None = None,
    memory_gb: float | None = None,
) -> Iterator[DecoderContext]:
    """Yield each input's context, in order, as `decoder_lens` has it at one layer.

    Args:
        model: As `opened` yields it. It is left as it was.
        inputs: As `decoder_lens` takes them, or already checked by `as_inputs`.
        encoder_layer: By default the top.
    """
    given = inputs if isinstance(inputs, Inputs) else as_inputs(inputs, options=["language"])
    languages = given.option("language", language)
    ready = model_inputs(model, processor, given, languages, task, source_language, target_language)
    if len(ready.tasks) > 1:
        raise TwinlensError("Give one task at a time.")
    if encoder_layer is None:
        encoder_layer = top_site(model, family_of(model.config)).layer
    reader = Reader(model, ready, [encoder_layer], max_new_tokens=max_new_tokens)
    for reading in reader.read_all(list(range(len(given))), batch_size, memory_gb):
        prefix = ready.prefix(reading.item, ready.tasks[0])
        yield DecoderContext(reading.states[0], prefix, reading.tokens[ready.tasks[0]][0])
