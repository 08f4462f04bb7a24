"""A fitted map from each encoder site to the top layer, and its file."""

import json
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from twinlens.decoder.encoder import EncoderSite, top_site
from twinlens.decoder.families import family_of
from twinlens.decoder.identity import Identity, identity_of
from twinlens.decoder.inputs import Batch, ModelInputs
from twinlens.decoder.reader import Transform
from twinlens.errors import TwinlensError, warn
from twinlens.files import atomic, check_outputs
from twinlens.models.inspection import model_name
from twinlens.models.kernels import float32_product

FORMAT_VERSION = 1
METADATA_KEY = "twinlens_tuned_lens"


@dataclass(frozen=True, eq=False)
class TunedLens:
    """What `tune` returns. Give it, or the file that `save` writes, to `decoder_lens`.

    A site has an affine map for the positions that hold input. For Whisper it has a second, for
    the padding that fills the rest of its 30 seconds.
    """

    identity: Identity  # of the model that it was fitted on
    sites: list[EncoderSite] = field(repr=False)
    weights: Tensor = field(repr=False)  # (sites, maps, width, width), outputs by inputs
    biases: Tensor = field(repr=False)  # (sites, maps, width)
    fitted_on: Tensor = field(repr=False)  # the inputs' digests

    def save(self, path: str | Path) -> None:
        """Write a safetensors file."""
        check_outputs({"The lens's path": path})
        identity = vars(self.identity).copy()
        tensors = {
            "weights": self.weights,
            "biases": self.biases,
            "fitted_on": self.fitted_on,
            "probe_states": identity.pop("states"),
            "probe_logits": identity.pop("logits"),
        }
        about = {"format": FORMAT_VERSION, "model": identity, "sites": self.sites}
        with atomic(path) as scratch:
            scratch.write_bytes(save(tensors, {METADATA_KEY: json.dumps(about)}))

    @classmethod
    def load(cls, path: str | PathLike) -> "TunedLens":
        """Read a file that `save` wrote."""
        if not Path(path).is_file():
            raise TwinlensError(f"There is no tuned lens at {path}. `tune` makes one.")
        try:
            with safe_open(path, "pt") as file:
                about = json.loads((file.metadata() or {})[METADATA_KEY])
                if about["format"] != FORMAT_VERSION:
                    raise TwinlensError(
                        f"{path} is a tuned lens of format {about['format']}, and this twinlens "
                        f"reads format {FORMAT_VERSION}. Upgrade twinlens, or run `tune` again."
                    )
                # Copies, since the file may be written again while the lens is in use.
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            probe = {"states": tensors.pop("probe_states"), "logits": tensors.pop("probe_logits")}
            sites = [EncoderSite(*site) for site in about["sites"]]
            return cls(Identity(**about["model"], **probe), sites, **tensors)
        except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
            raise TwinlensError(
                f"{path} is not a tuned lens, or is damaged. Run `tune` again to remake it."
            ) from error

    def transform_for(self, model: Any, inputs: ModelInputs, sites: list[EncoderSite]) -> Transform:
        """The lens as a step of `Reader.read`, unless it was fitted for something else."""
        if not self.identity.matches(identity_of(model)):
            raise TwinlensError(
                f"This lens was tuned on another model, {self.identity.label}. "
                f"{model_name(model)} has other weights, so run `tune` on it."
            )
        top = top_site(model, family_of(model.config))
        if not set(sites) <= {*self.sites, top}:
            raise TwinlensError("This lens was tuned with sublayers=False, so it cannot read them.")
        fitted_on = set(self.fitted_on.tolist())
        seen = [item for item in range(len(inputs.lengths)) if inputs.digest(item) in fitted_on]
        if seen:
            warn(
                f"The lens was tuned on {len(seen)} of these inputs, such as input {seen[0]}. "
                "Their inner layers will look better than they are."
            )
        return self._transform

    def _transform(self, states: Tensor, sites: list[EncoderSite], batch: Batch) -> Tensor:
        """Overwrite (items, sites, positions, width) states. The top layer has no map."""
        masks = position_masks(batch)
        for place, site in enumerate(sites):
            if site not in self.sites:
                continue
            index = self.sites.index(site)
            site_states = states[:, place]
            for weight, bias, mask in zip(
                self.weights[index], self.biases[index], masks, strict=False
            ):
                mapped = float32_product(weight.to(states.device))(site_states[mask].float())
                site_states[mask] = (mapped + bias.to(states.device)).to(states.dtype)
        return states


def position_masks(batch: Batch) -> tuple[Tensor, Tensor]:
    """(items, positions) masks: what holds input, and the padding that the model attends to."""
    positions = torch.arange(batch.attention_mask.shape[1])
    filled = positions < torch.tensor(batch.filled)[:, None]
    return filled, batch.attention_mask & ~filled


def as_tuned_lens(tuned: Any) -> TunedLens | None:
    """Check the argument `tuned`, and read it if it is a file."""
    if tuned is None or isinstance(tuned, TunedLens):
        return tuned
    if not isinstance(tuned, str | PathLike):
        raise TwinlensError(f"tuned must be what `tune` returned, or its file, not {tuned!r:.60}.")
    return TunedLens.load(tuned)
