"""The tuned DecoderLens: fitting a map from each encoder site to the top layer."""

from typing import Any

import torch
from torch import Tensor

from twinlens.arguments import flag, positive_number, whole_number
from twinlens.decoder.checks import check_encoder
from twinlens.decoder.encoder import Encoder, encoder_sites
from twinlens.decoder.families import family_of
from twinlens.decoder.identity import identity_of
from twinlens.decoder.inputs import Batch
from twinlens.decoder.memory import choose_batch_size, encoding_bytes
from twinlens.decoder.reader import model_inputs
from twinlens.decoder.ridge import RidgeSums
from twinlens.decoder.speech import SAMPLES_PER_POSITION
from twinlens.decoder.tuned_lens import TunedLens, position_masks
from twinlens.errors import TwinlensError
from twinlens.models.batching import in_batches
from twinlens.models.loading import ModelSource, Placement, opened
from twinlens.tables.audio import RATE
from twinlens.tables.inputs import as_inputs

POSITIONS_PER_DIMENSION = 4  # the least data that is fitted on
BATCH_POSITIONS = 16_384  # more at a time take memory, and save no time


class TooLittleData(TwinlensError):
    """The inputs hold too few positions to fit a lens on."""


def tune(
    model: ModelSource,
    inputs: Any,
    *,
    sublayers: bool = True,
    source_language: str | None = None,
    device: str | None = None,
    dtype: str | torch.dtype | None = None,
    batch_size: int | None = None,
    memory_gb: float | None = None,
    revision: str | None = None,
    allow_pickle: bool = False,
) -> TunedLens:
    """Fit a map from each encoder site to the top layer, in one pass over unlabelled inputs.

    Args:
        model: A hub id, a folder, or a loaded (model, tokenizer or processor) pair.
        inputs: As in `decoder_lens`. They should be like those that you will read, and not the
            same ones. Repeats count once.
        sublayers: Whether to fit the sites after attention too, which doubles the lens's size.
        source_language: For models that take language tags, such as NLLB.
        device, dtype, revision, allow_pickle: As in `load`.
        batch_size: Inputs at a time. By default, as many as fit in `memory_gb`.

    Returns:
        The lens, for `decoder_lens(..., tuned=lens)`. `lens.save(path)` writes it to a file.
    """
    given = as_inputs(inputs, options=("language", "references"))  # one table may serve both calls
    sublayers = bool(flag("sublayers", sublayers))
    batch_size = whole_number("batch_size", batch_size)
    memory_gb = positive_number("memory_gb", memory_gb)

    placement = Placement(device, dtype, revision, allow_pickle)
    with opened(model, family_of, placement) as (network, processor):
        family = family_of(network.config)
        ready = model_inputs(network, processor, given, source_language=source_language)
        check_encoder(network, family, sublayers=sublayers)
        identity = identity_of(network)
        width = identity.states.shape[1]
        distinct = {ready.digest(item): item for item in range(len(given))}
        items = sorted(distinct.values(), key=lambda item: -ready.lengths[item])

        encoder = Encoder(network, family, encoder_sites(network, family, sublayers=sublayers))
        inner_sites = encoder.sites[:-1]
        maps = 2 if family.speech else 1
        sums = [RidgeSums(len(inner_sites), width, network.device) for _ in range(maps)]

        def encode(batch_items: list[int]) -> tuple[Tensor, Batch]:
            batch = ready.batch(batch_items)
            return encoder.encode(batch), batch

        longest = max(ready.lengths)
        item_bytes = encoding_bytes(network, family, longest, 2 * len(encoder.sites))
        size = choose_batch_size(network, item_bytes, batch_size, memory_gb)
        size = size if batch_size else min(size, max(1, BATCH_POSITIONS // longest))
        for states, batch in in_batches(encode, [items], size, "Tuning"):
            for one_map, mask in zip(sums, position_masks(batch), strict=False):
                chosen = states.transpose(0, 1)[:, mask]  # (sites, positions, width)
                one_map.add(chosen[:-1], targets=chosen[-1])

    least = POSITIONS_PER_DIMENSION * width
    _require_enough(sums[0].count, least, speech=family.speech)
    # Clips that fill their 30 seconds leave too little padding to have a map of its own.
    sums = [one_map if one_map.count >= least else sums[0] for one_map in sums]
    weights = torch.empty(len(inner_sites), maps, width, width)
    biases = torch.empty(len(inner_sites), maps, width)
    for site in range(len(inner_sites)):
        for index, one_map in enumerate(sums):
            weights[site, index], biases[site, index] = one_map.solve(site)
    return TunedLens(identity, inner_sites, weights, biases, torch.tensor(sorted(distinct)))


def _require_enough(positions: int, least: int, *, speech: bool) -> None:
    if positions >= least:
        return
    if speech:
        seconds = SAMPLES_PER_POSITION / RATE
        found, needed = f"{positions * seconds:.1f} seconds of sound", f"{least * seconds:.1f}"
    else:
        found, needed = f"{positions:,} tokens", f"{least:,}"
    raise TooLittleData(
        f"Too little data to tune a lens: the distinct inputs have {found}, and this model "
        f"needs at least {needed}. Several times that gives a better lens."
    )
