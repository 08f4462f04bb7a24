"""f(Enc(w)_i): the states at sites in the encoder, each through its final norm exactly once."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from twinlens.errors import TwinlensError
from twinlens.lenses.decoder.families import Family
from twinlens.lenses.decoder.inputs import Batch
from twinlens.models.checks import require_finite
from twinlens.models.copying import private_copy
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


class Encoder:
    """Reads the states at `sites`, on a copy of the model's modules."""

    def __init__(self, model: Any, family: Family, sites: list[EncoderSite]) -> None:
        self.model = private_copy(model)
        self.family = family
        self.sites = sites
        use_cpu_kernels(self.model.get_encoder())

    def encode(self, batch: Batch) -> Tensor:
        """States as (items, sites, positions, width)."""
        items, positions = batch.attention_mask.shape
        on_cpu = self.model.device.type == "cpu"
        size = max(1, CPU_POSITIONS // positions) if on_cpu else items
        states = None
        for start in range(0, items, size):
            piece = slice(start, start + size)
            found = self._encode_piece(batch.features[piece], batch.attention_mask[piece])
            if states is None:
                shape = items, len(self.sites), positions, found[0].shape[2]
                states = found[0].new_zeros(shape, device=self.model.device)
            for place, hidden in enumerate(found):
                states[piece, place, : hidden.shape[1]] = hidden
        assert states is not None
        return states

    def _encode_piece(self, features: Tensor, attention_mask: Tensor) -> list[Tensor]:
        norm = final_norm(self.model, self.family)
        top = top_site(self.model, self.family)
        states: dict[EncoderSite, Tensor] = {}

        def keep(site: EncoderSite, hidden: Tensor) -> None:
            # With no norm this would be the residual itself, which a later hook may write to.
            states[site] = norm(hidden) if self.family.final_norm else hidden.clone()

        inner = [site for site in self.sites if site != top]
        with visiting((self._place(site), partial(keep, site)) for site in inner):
            states[top] = self._run(features, attention_mask)
        require_finite(states[top], self.model)
        return [states[site] for site in self.sites]

    def _run(self, features: Tensor, attention_mask: Tensor) -> Tensor:
        encoder, device = self.model.get_encoder(), self.model.device
        if self.family.speech:
            spectra = features.to(device, self.model.dtype)
            return encoder(input_features=spectra, return_dict=True).last_hidden_state
        longest = int(attention_mask.sum(1).max())
        ids = features[:, :longest].to(device)
        mask = attention_mask[:, :longest].to(device).long()
        return encoder(input_ids=ids, attention_mask=mask, return_dict=True).last_hidden_state

    def _place(self, site: EncoderSite) -> Site:
        layers = encoder_layers(self.model, self.family)
        if site.name == "embedding":
            return Site(layers[0], "input", before_hooks=True)
        layer = layers[site.layer - 1]
        if site.name == "ffn":
            return Site(layer, "output")
        norm = layer.get_submodule(self.family.norm_after_attention)
        if self.family.final_norm:  # pre-norm: the residual goes round that norm
            return Site(norm, "input", before_hooks=True)
        return Site(norm, "output")
