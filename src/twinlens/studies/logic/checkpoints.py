"""All that a killed training job needs to go on exactly, in safetensors."""

import hashlib
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from twinlens.files import atomic

STATE = "state.safetensors"


def weights_file(folder: Path, step: int) -> Path:
    return folder / f"step-{step:07d}.safetensors"


def resume_folder(parent: Path, examples: pd.DataFrame, *settings: object) -> Path:
    """Named after the data and settings, so that a job never resumes another's work."""
    data = pd.util.hash_pandas_object(examples).to_numpy().tobytes()
    return parent / hashlib.sha256(data + repr(settings).encode()).hexdigest()[:12]


def copy_weights(folder: Path, destination: Path) -> None:
    shutil.copytree(folder, destination, ignore=shutil.ignore_patterns(STATE, ".partial-*"))


@dataclass
class TrainingState:
    model: torch.nn.Module
    optimizers: list[torch.optim.Optimizer]
    losses: list[float] = field(default_factory=list)

    @property
    def step(self) -> int:
        return len(self.losses)

    def save(self, folder: Path) -> None:
        """Keep every checkpoint's weights, and the latest one's optimizer state."""
        tensors = {
            f"{which}.{parameter}.{name}": value
            for which, optimizer in enumerate(self.optimizers)
            for parameter, state in optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }
        with atomic(weights_file(folder, self.step)) as scratch:
            save_file(self.model.state_dict(), scratch)
        with atomic(folder / STATE) as scratch:
            save_file(tensors, scratch, {"losses": json.dumps(self.losses)})

    def restore(self, folder: Path) -> None:
        if not (folder / STATE).exists():
            return
        saved = [optimizer.state_dict() for optimizer in self.optimizers]
        with safe_open(folder / STATE, "pt") as file:
            self.losses = json.loads(file.metadata()["losses"])
        for key, value in load_file(folder / STATE).items():
            which, parameter, name = key.split(".")
            saved[int(which)]["state"].setdefault(int(parameter), {})[name] = value
        for optimizer, state in zip(self.optimizers, saved, strict=True):
            optimizer.load_state_dict(state)
        self.model.load_state_dict(load_file(weights_file(folder, self.step)))
