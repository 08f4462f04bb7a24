"""One Transformer block: its FFN, the norms around it, and the sites that the lens records."""

from typing import Any

from torch import Tensor, nn

from twinlens.lenses.ffn.parts.dense import DenseFfn
from twinlens.lenses.ffn.parts.experts import RoutedExperts, WithSharedExpert
from twinlens.lenses.ffn.parts.families import Family
from twinlens.lenses.ffn.parts.ffn import Ffn
from twinlens.models.norms import Norm
from twinlens.models.sites import Site


class Layer:
    def __init__(self, block: nn.Module, family: Family, config: Any) -> None:
        def norm(path: str | None) -> Norm | None:
            return Norm(part(block, path), config.hidden_size) if path else None

        self.block = block
        self.attention = part(block, family.attention)
        self.heads_out = part(block, family.heads_out)
        self.attention_post_norm = norm(family.post_norm and family.attention_write)
        self.norm = norm(family.ffn_norm)
        self.ffn = _ffn(block, family, config)
        self.post_norm = norm(family.post_norm)
        self.write_scale = getattr(config, "residual_multiplier", 1.0)

        self.ffn_input = Site(part(block, family.ffn_input), "input")
        self.sites = self.ffn.sites | {
            "block_input": Site(block, "input"),
            "attention": Site(part(block, family.attention_write), "output"),
            "residual": Site(self.norm.module, "input") if self.norm else self.ffn_input,
            "ffn_output": Site(part(block, family.ffn_output), "output"),
        }
        if path := family.cross_attention_write:
            self.sites["cross_attention"] = Site(part(block, path), "output")

    def normed(self, residual: Tensor) -> Tensor:
        """What the FFN is given."""
        return self.norm(residual) if self.norm else residual

    def ffn_write(self, ffn_output: Tensor) -> Tensor:
        """What the FFN's output adds to the residual stream."""
        return (self.post_norm(ffn_output) if self.post_norm else ffn_output) * self.write_scale

    def before_write(self, directions: Tensor, output: Tensor, post_norm: Norm | None) -> Tensor:
        """Directions that read a block's output as `directions` read its write, but for bias."""
        directions = directions.to(output.device) * self.write_scale
        if post_norm is None:
            return directions
        return post_norm.fold_into(directions) / post_norm.scale(output)


def part(parent: nn.Module, path: str) -> Any:
    """The module at a path of `Family`."""
    if found := _find(parent, path):
        return found
    raise AttributeError(f"its {type(parent).__name__} has no {path.replace('|', ' or ')}")


def _find(parent: nn.Module, path: str) -> Any:
    for option in path.split("|"):
        try:
            return parent.get_submodule(option)
        except AttributeError:
            continue
    return None


def _ffn(block: nn.Module, family: Family, config: Any) -> Ffn:
    experts = family.experts and _find(block, family.experts)
    if not experts:
        paths = family.gate, family.up, family.activation, family.down
        return DenseFfn(*(part(block, path) for path in paths))
    sparse_block = part(block, family.ffn_input)
    routed = RoutedExperts(sparse_block, experts, config.num_experts_per_tok)
    if _find(sparse_block, "shared_expert"):
        return WithSharedExpert(sparse_block, routed)
    return routed
