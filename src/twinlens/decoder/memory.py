"""How many inputs to run at a time."""

from typing import Any

from twinlens.decoder.encoder import state_width
from twinlens.decoder.families import Family
from twinlens.decoder.settings import GenerationSettings
from twinlens.errors import warn
from twinlens.models.batching import fitting_batch_size
from twinlens.models.inspection import depends_on_batch

# Batches are sized for outputs up to this long, whatever the cap, and halve if they run longer.
PLANNED_TOKENS = 256


def choose_batch_size(
    model: Any, bytes_per_item: int, batch_size: int | None, memory_gb: float | None
) -> int:
    """The caller's size, or else what fits the budget."""
    if batch_size and memory_gb:
        warn("memory_gb has no effect, since batch_size is given.")
    if depends_on_batch(model):
        if batch_size and batch_size > 1:
            warn("batch_size has no effect: with hooks or 8-bit weights, each input runs alone.")
        return 1
    return batch_size or fitting_batch_size(bytes_per_item, model, memory_gb)


def encoding_bytes(model: Any, family: Family, positions: int, sites: int) -> int:
    """For one item: its states, and the encoder's working memory."""
    floats = (sites + 12) * positions * _width(model)
    if not family.speech:
        floats += 3 * getattr(model.config, "num_attention_heads", 1) * positions**2
    return floats * model.dtype.itemsize


def decoding_bytes(
    model: Any, family: Family, positions: int, settings: GenerationSettings, *, fast: bool
) -> int:
    """For one row: its KV caches, a copy of its states, and the logits that `generate` holds."""
    depth = len(getattr(model.get_decoder(), family.layers))
    written = min(settings.max_new_tokens, PLANNED_TOKENS) * settings.num_beams
    if not fast:
        source, logits = positions * settings.num_beams, 3 * model.config.vocab_size
    else:
        source, logits = 0 if family.speech else positions, 0
    cached = 2 * depth * (written + source) + positions
    return (cached * _width(model) + logits * settings.num_beams) * model.dtype.itemsize


def _width(model: Any) -> int:
    config = model.config
    return max(state_width(model), getattr(config, "d_kv", 0) * getattr(config, "num_heads", 0))
