"""The DecoderLens: Dec(f(Enc(w)_i)) for every encoder layer i."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from twinlens.errors import TwinlensError, require_positive
from twinlens.io.tables import table_writer
from twinlens.lenses.decoder.checks import check_against_generate
from twinlens.lenses.decoder.families import family_of
from twinlens.lenses.decoder.generate import generate
from twinlens.lenses.decoder.greedy import greedy
from twinlens.lenses.decoder.requests import SpeechRequests, TextRequests
from twinlens.lenses.decoder.rules import Rules
from twinlens.lenses.decoder.states import encoder_layers, layer_states, state_table
from twinlens.models.batching import fitting_batch_size, in_batches
from twinlens.models.checks import require_finite
from twinlens.models.kernels import use_cpu_kernels
from twinlens.models.loading import ModelSource, Placement, opened

DEFAULT_NEW_TOKENS = 64

_checked: WeakKeyDictionary[Any, torch.dtype] = WeakKeyDictionary()


def decoder_lens(
    model: ModelSource,
    inputs: Any,
    *,
    layers: Iterable[int] | None = None,
    max_new_tokens: int | None = None,
    language: str | Sequence[str] = "en",
    task: str | Sequence[str] = "transcribe",
    source_language: str | None = None,
    target_language: str | None = None,
    num_beams: int = 1,
    save_states: str | Path | None = None,
    device: str | None = None,
    dtype: str | torch.dtype | None = None,
    batch_size: int | None = None,
    memory_gb: float | None = None,
    revision: str | None = None,
    allow_pickle: bool = False,
) -> pd.DataFrame:
    """Decode from each encoder layer: a row per input and layer.

    Args:
        model: A hub id, a folder, or a loaded (model, tokenizer or processor) pair.
        inputs: Texts; or for speech, paths, 16 kHz arrays or (array, rate) pairs.
        layers: From 0, the embedding output, to the top. All of them by default.
        max_new_tokens: The cap on each output. By default 64, or the model's limit if lower.
        language: The spoken language of all clips, or of each.
        task: `transcribe` or `translate`. A list shares one encoder pass and adds a `task` column.
        source_language, target_language: For models that take language tags, such as NLLB.
        num_beams: Above 1, beam search.
        save_states: A Parquet file to write the normed encoder states to.
        batch_size: Inputs at a time. By default, as many as fit in `memory_gb`.

    Returns:
        The columns item, layer, output and truncated.
    """
    require_positive(
        max_new_tokens=max_new_tokens,
        num_beams=num_beams,
        batch_size=batch_size,
        memory_gb=memory_gb,
    )
    inputs = [inputs] if _is_one_input(inputs) else list(inputs)
    if not inputs:
        raise TwinlensError("There are no inputs.")
    placement = Placement(device, dtype, revision, allow_pickle)
    with opened(model, family_of, placement) as (network, processor), ExitStack() as stack:
        requests = (
            SpeechRequests(network, processor, inputs, language, task)
            if family_of(network.config).speech
            else TextRequests(network, processor, inputs, source_language, target_language)
        )
        run = _Run(network, requests, layers, max_new_tokens, num_beams)
        if save_states:
            about = {"model": network.name_or_path, "revision": revision}
            run.save = stack.enter_context(table_writer(save_states, about))
        use_cpu_kernels(network.get_encoder())
        decoder = network.get_decoder(), network.get_output_embeddings()
        use_cpu_kernels(*decoder, prepack=True)

        size = batch_size or fitting_batch_size(run.bytes_per_item(), network, memory_gb)
        longest_first = np.argsort(np.negative(requests.lengths), kind="stable").tolist()
        table = pd.concat(in_batches(run.decode, [longest_first], size, "DecoderLens"))
    table = table.sort_values(["item", "task", "layer"], ignore_index=True)
    return table.drop(columns="task") if isinstance(task, str) else table


class _Run:
    def __init__(
        self,
        model: Any,
        requests: TextRequests | SpeechRequests,
        layers: Iterable[int] | None,
        max_new_tokens: int | None,
        beams: int,
    ) -> None:
        self.model, self.requests, self.beams = model, requests, beams
        self.family = family_of(model.config)
        self.layers = _valid_layers(layers, len(encoder_layers(model, self.family)))
        self.rules = Rules.of(model, _valid_cap(model, max_new_tokens, requests.prefix_length))
        on_one_device = len({parameter.device for parameter in model.parameters()}) == 1
        fast = beams == 1 and on_one_device
        self.parts = self.family.parts(model) if fast and self.family.parts else None
        self.save: Callable[[pd.DataFrame], None] | None = None

    def decode(self, items: list[int]) -> pd.DataFrame:
        device, depth = self.model.device, len(self.layers)
        features, visible = self.requests.features(items)
        visible = None if visible is None else visible.to(device)
        states = layer_states(self.model, self.family, features.to(device), visible, self.layers)
        visible = None if visible is None else visible.repeat_interleave(depth, 0)
        outputs = []
        for done, task in enumerate(self.requests.tasks, 1):
            prefixes = self.requests.prefixes(items, task).to(device).repeat_interleave(depth, 0)
            needed_later = self.save or done < len(self.requests.tasks)
            spent = states.clone() if needed_later and self.family.speech else states
            outputs += self._write(spent.flatten(0, 1), visible, prefixes)
        if self.save:
            for item, own in zip(items, states, strict=True):
                self.save(state_table(item, self.layers, own[:, : self.requests.lengths[item]]))

        rows = pd.MultiIndex.from_product(
            [self.requests.tasks, items, self.layers], names=["task", "item", "layer"]
        )
        decode = partial(self.requests.tokenizer.decode, skip_special_tokens=True)
        return rows.to_frame(index=False)[["item", "task", "layer"]].assign(
            output=[decode(tokens).strip() for tokens in outputs],
            truncated=[tokens[-1] not in self.rules.end for tokens in outputs],
        )

    def bytes_per_item(self) -> int:
        config, decoder = self.model.config, self.model.get_decoder()
        width = getattr(config, "d_model", None) or config.encoder_width
        width = max(width, getattr(config, "d_kv", 0) * getattr(config, "num_heads", 0))
        depth = len(getattr(decoder, self.family.layers))
        source, target = max(self.requests.lengths), self.rules.max_new_tokens
        cached = target if self.parts and self.family.speech else target + source
        logits = 0 if self.parts else 3 * config.vocab_size
        per_row = (2 * depth * cached + 2 * source) * width + logits
        encoding = 12 * source * width
        return (per_row * len(self.layers) * self.beams + encoding) * self.model.dtype.itemsize

    def _write(self, states: Tensor, visible: Tensor | None, prefixes: Tensor) -> list[list[int]]:
        if self.parts is None:
            return generate(self.model, states, visible, prefixes, self.rules, self.beams)
        if _checked.get(self.model) != self.model.dtype:
            last = None if visible is None else visible[-1:]
            check_against_generate(
                self.model, self.parts, states[-1:], last, prefixes[-1:], self.rules
            )
            _checked[self.model] = self.model.dtype
        check = partial(require_finite, model=self.model)
        return greedy(self.parts, states, visible, prefixes, self.rules, check)


def _is_one_input(inputs: Any) -> bool:
    samples = isinstance(inputs, np.ndarray | Tensor) and inputs.ndim == 1
    if samples and getattr(inputs.dtype, "kind", "f") in "fi":
        return True
    with_rate = isinstance(inputs, tuple) and len(inputs) == 2 and isinstance(inputs[1], int)
    return with_rate or isinstance(inputs, str | Path | bytes)


def _valid_layers(layers: Iterable[int] | None, top: int) -> list[int]:
    chosen = list(range(top + 1)) if layers is None else sorted({int(layer) for layer in layers})
    if not chosen or chosen[0] < 0 or chosen[-1] > top:
        raise TwinlensError(f"This model has layers 0 to {top}, so {chosen} cannot be read.")
    return chosen


def _valid_cap(model: Any, max_new_tokens: int | None, prefix_length: int) -> int:
    names = "max_target_positions", "max_position_embeddings"
    limits = [getattr(model.config, name) for name in names if hasattr(model.config, name)]
    room = limits[0] - prefix_length if limits else max_new_tokens or DEFAULT_NEW_TOKENS
    if max_new_tokens and max_new_tokens > room:
        raise TwinlensError(f"This model writes at most {room} new tokens, not {max_new_tokens}.")
    return max_new_tokens or min(DEFAULT_NEW_TOKENS, room)
