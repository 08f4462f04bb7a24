"""Training the logic model, in batches of one formula length so that none is padded."""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from twinlens.errors import TwinlensError
from twinlens.models.logic_transformer import (
    END,
    PAD,
    START,
    VOCABULARY,
    LogicConfig,
    LogicTransformer,
)
from twinlens.progress import progress_bar
from twinlens.studies.logic.checkpoints import TrainingState
from twinlens.studies.logic.optimizers import build_optimizers, rate_factor
from twinlens.text.formulas import LONGEST_FORMULA, LONGEST_OUTPUT

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    optimizer: str
    learning_rate: float
    warmup_steps: int
    dropout: float
    ffn_width: int
    checkpoints: int
    cpu_bfloat16: bool = False


def train(
    examples: pd.DataFrame, recipe: Recipe, seed: int, folder: Path, device: str = "cpu"
) -> tuple[LogicTransformer, pd.DataFrame]:
    """Return the model and its learning curve, going on from any checkpoint in `folder`."""
    formulas = _encode(examples["formula"], LONGEST_FORMULA + 1)
    labels = _encode(examples["label"], LONGEST_OUTPUT)
    lengths = (formulas != PAD).sum(1).numpy()
    steps = recipe.epochs * len(_epoch(lengths, recipe.batch_size, seed, 0))
    stops = set(np.linspace(0, steps, recipe.checkpoints + 1).round())

    torch.manual_seed(seed)
    model = LogicTransformer(LogicConfig(dropout=recipe.dropout, ffn_width=recipe.ffn_width))
    _initialise(model)
    model.to(device)
    state = TrainingState(model, build_optimizers(model, recipe.optimizer, recipe.learning_rate))
    state.restore(folder)
    log.info("Starting at step %d of %d", state.step, steps)

    with progress_bar(f"Training seed {seed}", steps, state.step) as advance:
        for rows in itertools.islice(_batches(lengths, recipe, seed), state.step, None):
            # Seeding dropout by step leaves no random state to save.
            torch.manual_seed(seed << 32 | state.step)
            factor = rate_factor(recipe.optimizer, state.step, recipe.warmup_steps, steps)
            batch = (_trimmed(tokens[rows]).long().to(device) for tokens in (formulas, labels))
            loss = _loss(model, *batch, cpu_bfloat16=recipe.cpu_bfloat16)
            _learn(state, recipe.learning_rate * factor, loss)
            if state.step in stops:
                state.save(folder)
                log.info("Step %d of %d: loss %.4f", state.step, steps, np.mean(state.losses[-50:]))
            advance(1)
    return model.eval(), pd.DataFrame({"step": range(1, steps + 1), "loss": state.losses})


@torch.no_grad()
def _initialise(model: LogicTransformer) -> None:
    """Start the learned positions as sinusoids, so that neighbours are easy to find at once."""
    for stack in (model.encoder, model.decoder):
        positions, width = stack.embed_positions.weight.shape
        angles = torch.arange(positions)[:, None] * 100 ** -torch.linspace(0, 1, width // 2)
        stack.embed_positions.weight.copy_(0.3 * torch.cat([angles.sin(), angles.cos()], 1))
        stack.embed_tokens.weight.normal_(std=0.3)


def _loss(
    model: LogicTransformer, formulas: Tensor, labels: Tensor, *, cpu_bfloat16: bool
) -> Tensor:
    shifted = torch.nn.functional.pad(labels[:, :-1], (1, 0), value=START)
    is_mixed = formulas.is_cuda or cpu_bfloat16
    with torch.autocast(formulas.device.type, torch.bfloat16, enabled=is_mixed):
        logits = model(formulas, decoder_input_ids=shifted).logits
    return torch.nn.functional.cross_entropy(
        logits.float().flatten(0, 1), labels.flatten(), ignore_index=PAD
    )


def _learn(state: TrainingState, rate: float, loss: Tensor) -> None:
    if not loss.isfinite():
        raise TwinlensError(f"Training diverged at step {state.step}. Lower the learning rate.")
    state.model.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(state.model.parameters(), 1.0)
    for optimizer in state.optimizers:
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
    state.losses.append(loss.item())


def _batches(lengths: np.ndarray, recipe: Recipe, seed: int) -> Iterator[np.ndarray]:
    for epoch in range(recipe.epochs):
        yield from _epoch(lengths, recipe.batch_size, seed, epoch)


def _epoch(lengths: np.ndarray, batch_size: int, seed: int, epoch: int) -> list[np.ndarray]:
    rng = np.random.default_rng([seed, epoch])
    batches = []
    for length in np.unique(lengths):
        rows = rng.permutation(np.flatnonzero(lengths == length))
        batches += np.array_split(rows, -(-len(rows) // batch_size))
    return [batches[place] for place in rng.permutation(len(batches))]


def _encode(texts: pd.Series, width: int) -> Tensor:
    ids = {symbol: id_ for id_, symbol in enumerate(VOCABULARY)}
    rows = (bytes([*map(ids.__getitem__, text.split()), END]) for text in texts)
    packed = bytearray().join(row.ljust(width, bytes([PAD])) for row in rows)
    return torch.frombuffer(packed, dtype=torch.uint8).view(-1, width)


def _trimmed(tokens: Tensor) -> Tensor:
    return tokens[:, (tokens != PAD).any(0)]
