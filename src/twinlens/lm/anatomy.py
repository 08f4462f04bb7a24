"""One Transformer block: its FFN, the norms around it, and the sites that the lens records."""

from typing import Any

from torch import Tensor, nn

from twinlens.errors import TwinlensError
from twinlens.lm.experts import RoutedExperts, WithSharedExpert
from twinlens.lm.families import Family, family_of
from twinlens.lm.ffns import DenseFfn, Ffn
from twinlens.lm.unembedding import Unembedding
from twinlens.models.inspection import depends_on_batch, has_hooks, model_name
from twinlens.models.norms import Norm
from twinlens.models.sites import Site
from twinlens.models.weights import bias_of, weight_of


class Layer:
    def __init__(self, block: nn.Module, family: Family, config: Any) -> None:
        def norm(path: str | None) -> Norm | None:
            return Norm(part(block, path), config.hidden_size) if path else None

        self.block = block
        self.attention = part(block, family.attention)
        self.heads_out = part(block, family.heads_out)
        self.head_count: int = config.num_attention_heads
        if config.is_encoder_decoder:  # where that name is the encoder's
            self.head_count = getattr(config, "decoder_attention_heads", self.head_count)
        self.attention_post_norm = norm(family.post_norm and family.attention_write)
        self.norm = norm(family.ffn_norm)
        self.ffn = _ffn(block, family, config)
        self.post_norm = norm(family.post_norm)
        self.write_scale = getattr(config, "residual_multiplier", 1.0)

        self.ffn_input = Site(part(block, family.ffn_input), "input")
        self.sites = self.ffn.sites | {
            "block_input": Site(block, "input"),
            "heads": Site(self.heads_out, "input"),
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

    def heads_output(self, heads: Tensor) -> Tensor:
        """What the heads write together, before any norm that follows."""
        return heads @ weight_of(self.heads_out).float().T + bias_of(self.heads_out)

    def head_products(self, heads: Tensor, directions: Tensor) -> Tensor:
        """Directions that read the heads' own outputs as `directions` read their write."""
        post_norm = self.attention_post_norm
        output = self.heads_output(heads) if post_norm else heads
        return self.before_write(directions, output, post_norm) @ weight_of(self.heads_out).float()

    def head_contributions(self, heads: Tensor, directions: Tensor) -> Tensor:
        """(positions, heads): each head's write, along its position's direction."""
        products = heads * self.head_products(heads, directions)
        return products.unflatten(1, (self.head_count, -1)).sum(2)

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


# What a module raises when it is missing, or is not of the kind that its family's entry says.
MISFITS = (AttributeError, IndexError, RuntimeError, TypeError, ValueError)


class Anatomy:
    """In an encoder-decoder, `body` is the decoder."""

    def __init__(self, model: Any) -> None:
        family = family_of(model.config)
        self.model, self.config = model, model.config.get_text_config()
        self.has_encoder: bool = model.config.is_encoder_decoder
        self.has_experts = family.experts is not None
        self.is_hooked = has_hooks(model)
        # Such a prompt shares no batch and no prefix with another.
        self.runs_alone = self.has_encoder or depends_on_batch(model)
        self.width: int = self.config.hidden_size
        try:
            self.body = part(model, family.body)
            blocks = part(self.body, family.layers)
            self.layers = [Layer(block, family, self.config) for block in blocks]
            final_norm = Norm(part(self.body, family.final_norm), self.width)
            logit_scale = family.logit_scale(self.config) if family.logit_scale else 1.0
            self.unembedding = Unembedding(model, final_norm, logit_scale)
        except MISFITS as error:
            raise misfit(model, error) from error
        self.active_units = min(layer.ffn.active_units for layer in self.layers)


def misfit(model: Any, cause: object) -> TwinlensError:
    return TwinlensError(
        f"The FFN Lens does not support {model_name(model)}, which is not built like the "
        f"rest of its family: {str(cause).partition(chr(10))[0].rstrip('.')}."
    )
