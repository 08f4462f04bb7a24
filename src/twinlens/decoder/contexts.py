"""What an encoder reads, and its decoder reads and writes, for a method that looks inside them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from twinlens import limits
from twinlens.decoder.halves import Halves
from twinlens.decoder.reader import Reader, encoder_inputs
from twinlens.errors import TwinlensError
from twinlens.models.model import Model
from twinlens.tables.inputs import Inputs


@dataclass(frozen=True)
class DecoderContext:
    features: Tensor  # on the CPU: (positions,) token ids, (mel bins, frames) or (samples,)
    states: Tensor  # (positions, width): normed, without padding, on the model's device
    prefix: list[int]  # the tokens that the decoder is given
    generated: list[int]  # those that it then writes, with its end token if it reached one
    output: str
    # As in the DecoderLens's table: unknown_input, and source_language and target_language,
    # or language, task, start and end, where the model has them.
    columns: dict[str, str | float | bool]


@torch.no_grad()  # which, between items, gives the caller its own mode back
def read_contexts(
    model: Model,
    given: Inputs,
    *,
    encoder_layer: int | None = None,
    language: str | Sequence[str | None] | None = None,
    task: str | None = None,
    source_language: str | None = None,
    target_language: str | None = None,
    max_new_tokens: int | None = None,
) -> Iterator[DecoderContext]:
    """Yield each input's context, in order, as `decoder_lens` has it at one layer or the top."""
    with model.prepared(Halves) as halves:
        languages = given.option("language", language)
        inputs = encoder_inputs(
            model, halves, given, languages, task, source_language, target_language
        )
        if len(inputs.tasks) > 1:
            raise TwinlensError("Give one task at a time.")
        for segment, item in enumerate(inputs.items):
            if segment != item:
                raise TwinlensError(
                    f"{given.place(item)} lasts over {limits.CLIP_SECONDS} seconds. Cut out the "
                    "part to explain: the DecoderLens gives the start and end of each window."
                )
        layer = halves.layout.top.layer if encoder_layer is None else encoder_layer
        sites = halves.layout.sites([layer], sublayers=False)
        reader = Reader(halves, inputs, sites, max_new_tokens=max_new_tokens)
        for decoded in reader.read_all(inputs.items, model):
            ((task, (written,)),) = decoded.outputs.items()
            yield DecoderContext(
                decoded.features,
                decoded.states[0],
                inputs.prefix(decoded.segment, task),
                written.tokens,
                inputs.text_of(written.tokens),
                inputs.columns(decoded.segment, task),
            )
