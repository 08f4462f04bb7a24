"""The DecoderLens: Dec(f(Enc(w)_i)) for every encoder layer i. `Reader.read` is that formula."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from twinlens.arguments import flag, is_many, layer_numbers, positive_number, whole_number
from twinlens.decoder.families import family_of
from twinlens.decoder.reader import Reader, model_inputs
from twinlens.decoder.references import reference_texts, reference_tokens, references_about
from twinlens.decoder.speech import task_names
from twinlens.decoder.tables import COLUMNS, output_rows, state_table
from twinlens.decoder.tuned_lens import TunedLens, as_tuned_lens
from twinlens.decoder.work import encoder_work
from twinlens.files import check_outputs
from twinlens.models.inspection import model_revision
from twinlens.models.loading import ModelSource, Placement, opened
from twinlens.tables.description import described
from twinlens.tables.inputs import as_inputs
from twinlens.tables.storing import table_writer


def decoder_lens(
    model: ModelSource,
    inputs: Any,
    *,
    layers: int | Iterable[int] | None = None,
    max_new_tokens: int | None = None,
    language: str | Sequence[str] | None = None,
    task: str | Sequence[str] | None = None,
    source_language: str | None = None,
    target_language: str | None = None,
    num_beams: int = 1,
    tuned: TunedLens | str | Path | None = None,
    sublayers: bool = False,
    references: str | Sequence[str | None] | Mapping[str, Sequence[str | None]] | None = None,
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
        inputs: Texts; or for speech, paths, 16 kHz arrays or (array, rate) pairs. Or a DataFrame
            with a `text` or `path` column, and if you like `language` and `reference`.
        layers: From 0, the embedding output, to the top. All of them by default.
        max_new_tokens: The cap on each output. By default 64, or the model's limit if lower.
        language: The spoken language of all clips, or of each. By default the one that the
            checkpoint names, or else English.
        task: `transcribe` or `translate`. By default the checkpoint's, or else `transcribe`.
            A list shares one encoder pass, and adds a `task` column.
        source_language, target_language: For models that take language tags, such as NLLB.
        num_beams: Above 1, beam search.
        tuned: A lens from `tune`, or its file. It maps each site's states to the top layer's.
        sublayers: Also decode after each attention block. It adds a `site` column.
        references: A text for each input, or with several tasks a list under each task's name.
            It adds `reference_logprob`, summed over the text's tokens and the end token.
        save_states: A Parquet file for the states that the decoder reads.
        device, dtype, revision, allow_pickle: As in `load`.
        batch_size: Inputs at a time. By default, as many as fit in `memory_gb`.

    Returns:
        The columns item, layer, output and truncated, and those that the arguments add.
    """
    given = as_inputs(inputs, options=("language", "references"))
    languages = given.option("language", language)
    task = task_names(task) if is_many(task) else task
    texts = reference_texts(given, references)
    layers = layer_numbers(layers)
    sublayers = bool(flag("sublayers", sublayers))
    max_new_tokens = whole_number("max_new_tokens", max_new_tokens)
    num_beams = whole_number("num_beams", num_beams)
    batch_size = whole_number("batch_size", batch_size)
    memory_gb = positive_number("memory_gb", memory_gb)
    check_outputs({"save_states": save_states}, [model, tuned, *given.items])
    tuned_lens = as_tuned_lens(tuned)

    placement = Placement(device, dtype, revision, allow_pickle)
    with opened(model, family_of, placement) as (network, processor), ExitStack() as stack:
        if family_of(network.config).speech:  # a table's paths count from its own folder
            check_outputs({"save_states": save_states}, given.for_model(speech=True).items)
        ready = model_inputs(
            network, processor, given, languages, task, source_language, target_language
        )
        reader = Reader(
            network,
            ready,
            layers,
            sublayers=sublayers,
            max_new_tokens=max_new_tokens,
            num_beams=num_beams,
        )
        if tuned_lens:
            reader.transform = tuned_lens.transform_for(network, ready, reader.sites)
        if texts:
            reader.references = reference_tokens(network, ready, texts, reader.settings)

        settings = {
            "layers": sorted({site.layer for site in reader.sites}),
            "max_new_tokens": reader.settings.max_new_tokens,
            **dict.fromkeys(("language", "task", "source_language", "target_language")),
            **ready.settings,
            "num_beams": num_beams,
            "tuned": tuned_lens is not None,
            "sublayers": sublayers,
            "references": texts is not None,
            "save_states": save_states,
            "device": str(network.device),
            "dtype": network.dtype,
            "batch_size": batch_size,
            "memory_gb": memory_gb,
            "allow_pickle": allow_pickle,
        }
        about = {"model": network.name_or_path, "revision": model_revision(network) or revision}
        save = None
        if save_states:
            metadata = about | {"settings": settings}
            save = stack.enter_context(table_writer(save_states, metadata))
        table = _read_table(reader, batch_size, memory_gb, save, sublayers=sublayers)

    asked_for = {"task": is_many(task), "site": sublayers, "reference_logprob": texts is not None}
    return described(
        table.drop(columns=[column for column, wanted in asked_for.items() if not wanted]),
        lens="decoder_lens",
        settings=settings,
        inputs=given.for_model(speech=reader.family.speech),
        encoder_work=encoder_work(network, reader.family, reader.sites, ready.lengths),
        **about,
        **references_about(texts, len(given)),
    )


def _read_table(
    reader: Reader,
    batch_size: int | None,
    memory_gb: float | None,
    save: Callable[[pd.DataFrame], None] | None,
    *,
    sublayers: bool,
) -> pd.DataFrame:
    """Every item's rows. Equal inputs are read once, and long ones with others that are long."""
    lengths = reader.inputs.lengths
    items = range(len(lengths))
    first_equal = list(items) if save else _first_equal(reader)
    longest_first = sorted(set(first_equal), key=lambda item: (-lengths[item], item))
    rows = {}
    for reading in reader.read_all(longest_first, batch_size, memory_gb):
        rows[reading.item] = list(output_rows(reader, reading))
        if save:
            save(state_table(reading, reader.sites, sublayers=sublayers))
    all_rows = [(item, *row) for item in items for row in rows[first_equal[item]]]
    return pd.DataFrame(all_rows, columns=["item", *COLUMNS])


def _first_equal(reader: Reader) -> list[int]:
    """For each item, the first that has the same input, prefixes and references."""
    inputs = reader.inputs
    firsts: dict[Any, int] = {}
    found = []
    for item in range(len(inputs.lengths)):
        prefixes = [inputs.prefix(item, task) for task in inputs.tasks]
        references = [tokens.get(item) for tokens in reader.references.values()]
        found.append(firsts.setdefault((inputs.digest(item), str([prefixes, references])), item))
    return found
