"""The DecoderLens on one batch, in three steps: encode, transform, decode."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from twinlens.decoder import memory
from twinlens.decoder.checks import check_encoder, check_top_layer
from twinlens.decoder.decoder import Decoder, suits_fast_loop
from twinlens.decoder.encoder import Encoder, EncoderSite, encoder_sites
from twinlens.decoder.families import family_of
from twinlens.decoder.inputs import Batch, ModelInputs, warn_of_unused
from twinlens.decoder.references import ReferenceTokens
from twinlens.decoder.settings import generation_settings
from twinlens.decoder.speech import SpeechInputs
from twinlens.decoder.text import TextInputs
from twinlens.models.batching import in_batches
from twinlens.tables.inputs import Inputs

# Given (items, sites, positions, width) states, their sites and their batch, it returns new states.
Transform = Callable[[Tensor, list[EncoderSite], Batch], Tensor]


@dataclass(frozen=True)
class Reading:
    """What the decoder made of one item. Each list has an entry for each site."""

    item: int
    states: Tensor  # (sites, positions, width), without padding
    tokens: dict[str, list[list[int]]]  # by task
    reference_logprobs: dict[str, list[float]]  # by task, where there is a reference


def model_inputs(
    model: Any,
    processor: Any,
    inputs: Inputs,
    languages: Sequence[str | None] | None = None,
    task: str | Sequence[str] | None = None,
    source_language: str | None = None,
    target_language: str | None = None,
) -> ModelInputs:
    """Texts or clips, whichever this model takes. Arguments for the other kind get a warning."""
    speech = family_of(model.config).speech
    inputs = inputs.for_model(speech=speech)
    if speech:
        unused = {"source_language": source_language, "target_language": target_language}
        warn_of_unused(model, "takes a language and a task", **unused)
        return SpeechInputs(model, processor, inputs, languages, task)
    warn_of_unused(model, "reads text", language=languages, task=task)
    return TextInputs(model, processor, inputs, source_language, target_language)


class Reader:
    """A model that has passed the self-check, set up to read these inputs at these layers."""

    def __init__(
        self,
        model: Any,
        inputs: ModelInputs,
        layers: list[int] | None,
        *,
        sublayers: bool = False,
        max_new_tokens: int | None = None,
        num_beams: int = 1,
    ) -> None:
        if isinstance(inputs, TextInputs):
            inputs.require_target_language()
        self.model, self.inputs = model, inputs
        self.family = family_of(model.config)
        self.settings = generation_settings(
            model,
            max_new_tokens,
            num_beams=num_beams,
            prefix_length=inputs.prefix_length,
            forced_bos=inputs.forced_bos,
        )
        self.fast = suits_fast_loop(model, self.family)
        check_encoder(model, self.family, sublayers=sublayers)
        self.sites = encoder_sites(model, self.family, layers, sublayers=sublayers)
        check_top_layer(model, self.family, inputs, self.settings, fast=self.fast)
        self.encoder = Encoder(model, self.family, self.sites)
        self.decoder = Decoder(model, self.family, self.settings, fast=self.fast)
        self.transform: Transform = lambda states, sites, batch: states  # the paper's lens
        self.references: ReferenceTokens = {}

    def read(self, items: list[int]) -> list[Reading]:
        """Dec(transform(f(Enc(w)_i))), for every item w and site i."""
        batch = self.inputs.batch(items)
        states = self.encoder.encode(batch)
        states = self.transform(states, self.sites, batch)
        return self._decode(items, states, batch)

    def read_all(
        self, items: list[int], batch_size: int | None = None, memory_gb: float | None = None
    ) -> Iterator[Reading]:
        """`read` in batches that fit, in the order given."""
        positions, sites = max(self.inputs.lengths), len(self.sites)
        encoding = memory.encoding_bytes(self.model, self.family, positions, sites)
        row = memory.decoding_bytes(
            self.model, self.family, positions, self.settings, fast=self.fast
        )
        size = memory.choose_batch_size(self.model, encoding + sites * row, batch_size, memory_gb)
        planned = memory.PLANNED_TOKENS + self.inputs.prefix_length
        room = size * sites * self.settings.num_beams * planned

        def read_within_budget(batch: list[int]) -> list[Reading]:
            can_halve = len(batch) > 1 and batch_size is None
            self.decoder.cached_tokens = room if can_halve else math.inf
            return self.read(batch)

        for readings in in_batches(read_within_budget, [items], size, "DecoderLens"):
            yield from readings

    def _decode(self, items: list[int], states: Tensor, batch: Batch) -> list[Reading]:
        sites = len(self.sites)
        readings = [
            Reading(item, item_states[:, : self.inputs.lengths[item]], {}, {})
            for item, item_states in zip(items, states, strict=True)
        ]
        # The decoder sees rows: one for each item and site.
        rows = states.flatten(0, 1)
        attention_mask = batch.attention_mask.to(rows.device).repeat_interleave(sites, 0)
        for task in self.inputs.tasks:
            prefixes = self.inputs.prefixes(items, task).to(rows.device).repeat_interleave(sites, 0)
            outputs = self.decoder.write(rows, attention_mask, prefixes)
            for place, reading in enumerate(readings):
                its_rows = slice(place * sites, (place + 1) * sites)
                reading.tokens[task] = outputs[its_rows]
                if reference := self.references.get(task, {}).get(reading.item):
                    unpadded = attention_mask[its_rows, : reading.states.shape[1]]
                    reading.reference_logprobs[task] = self.decoder.log_probabilities(
                        reading.states, unpadded, prefixes[its_rows], reference
                    )
        return readings
