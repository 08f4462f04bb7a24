"""f(Enc(w)_i): the states at sites in the encoder, each through its final norm exactly once."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from twinlens.decoder.families import Family
from twinlens.decoder.inputs import Batch
from twinlens.decoder.threads import Share, count_workers, in_threads
from twinlens.errors import TwinlensError
from twinlens.models.checks import require_finite
from twinlens.models.copying import private_copy
from twinlens.models.inspection import is_plain
from twinlens.models.kernels import use_cpu_kernels
from twinlens.models.sites import Site, visiting

CPU_POSITIONS = 768  # encoded at a time: enough for fast products, and few enough to stay in cache


class EncoderSite(NamedTuple):
    """The residual stream after the embedding (layer 0), or after a layer's attention or FFN."""

    layer: int
    name: str


def encoder_layers(model: Any, family: Family) -> nn.ModuleList:
    return getattr(model.get_encoder(), family.layers)


def encoder_sites(
    model: Any, family: Family, layers: Sequence[int] | None = None, *, sublayers: bool = False
) -> list[EncoderSite]:
    """The sites of those layers, or of all, from the bottom up."""
    top = len(encoder_layers(model, family))
    layers = range(top + 1) if layers is None else layers
    if max(layers) > top:
        raise TwinlensError(f"This model has layers 0 to {top}, so {layers} cannot be read.")
    names = ["attention", "ffn"] if sublayers else ["ffn"]
    return [
        EncoderSite(layer, name) for layer in layers for name in (names if layer else ["embedding"])
    ]


def top_site(model: Any, family: Family) -> EncoderSite:
    """The encoder's own output."""
    return EncoderSite(len(encoder_layers(model, family)), "ffn")


def final_norm(model: Any, family: Family) -> nn.Module:
    """The paper's f."""
    return getattr(model.get_encoder(), family.final_norm) if family.final_norm else nn.Identity()


def state_width(model: Any) -> int:
    return getattr(model.config, "d_model", None) or model.config.encoder_width


class Encoder:
    """Reads the states at `sites`, on copies of the model's modules."""

    def __init__(self, model: Any, family: Family, sites: list[EncoderSite]) -> None:
        self.model = private_copy(model)
        self.family = family
        self.sites = sites
        use_cpu_kernels(self.model.get_encoder())

    def encode(self, batch: Batch) -> Tensor:
        """States as (items, sites, positions, width)."""
        items, positions = batch.attention_mask.shape
        shape = items, len(self.sites), positions, state_width(self.model)
        states = torch.zeros(shape, dtype=self.model.dtype, device=self.model.device)
        size = max(1, CPU_POSITIONS // positions) if states.is_cpu else items
        pieces = [slice(start, start + size) for start in range(0, items, size)]

        def encode_share(share: Share) -> None:
            # Each hooks a copy. A worker that starts later would inherit hooks on `self.model`.
            model = private_copy(self.model)
            for piece in pieces[share.rows]:
                share.stop_if_cancelled()
                self._fill(states[piece], model, batch.features[piece], batch.attention_mask[piece])

        can_share = states.is_cpu and len(pieces) > 1 and is_plain(self.model)
        in_threads(encode_share, count_workers(len(pieces), 2) if can_share else 1)
        return states

    def _fill(self, states: Tensor, model: Any, features: Tensor, attention_mask: Tensor) -> None:
        """Run the encoder, and write each site's states as it passes them."""
        norm, top = final_norm(model, self.family), top_site(model, self.family)

        def keep(site: EncoderSite, hidden: Tensor) -> None:
            normed = hidden if site == top else norm(hidden)  # the encoder's output is normed
            states[:, self.sites.index(site), : hidden.shape[1]] = normed

        inner = [site for site in self.sites if site != top]
        with visiting((self._place(model, site), partial(keep, site)) for site in inner):
            output = self._run(model, features, attention_mask)
        require_finite(output, model)
        if top in self.sites:
            keep(top, output)

    def _run(self, model: Any, features: Tensor, attention_mask: Tensor) -> Tensor:
        encoder, device = model.get_encoder(), model.device
        if self.family.speech:
            spectra = features.to(device, model.dtype)
            return encoder(input_features=spectra, return_dict=True).last_hidden_state
        longest = int(attention_mask.sum(1).max())
        ids = features[:, :longest].to(device)
        mask = attention_mask[:, :longest].to(device).long()
        return encoder(input_ids=ids, attention_mask=mask, return_dict=True).last_hidden_state

    def _place(self, model: Any, site: EncoderSite) -> Site:
        layers = encoder_layers(model, self.family)
        if site.name == "embedding":
            return Site(layers[0], "input", before_hooks=True)
        layer = layers[site.layer - 1]
        if site.name == "ffn":
            return Site(layer, "output")
        norm = layer.get_submodule(self.family.norm_after_attention)
        if self.family.final_norm:  # pre-norm: the residual goes round that norm
            return Site(norm, "input", before_hooks=True)
        return Site(norm, "output")
