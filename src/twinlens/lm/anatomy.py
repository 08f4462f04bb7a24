"""A language model's parts: each block's heads, its FFN, their norms, and the sites to record."""

from collections.abc import Callable

from torch import Tensor, nn
from transformers import PreTrainedModel

from twinlens.lm.experts import RoutedExperts, WithSharedExpert
from twinlens.lm.ffns import DenseFfn, Ffn
from twinlens.lm.structure import BlockLayout, Layout
from twinlens.lm.unembedding import Unembedding
from twinlens.models.inspection import depends_on_batch, has_hooks
from twinlens.models.norms import Norm
from twinlens.models.sites import Site
from twinlens.models.weights import bias_of, weight_of

Seen = dict[str, Tensor]  # by the site's name, each (positions, width)


class Layer:
    """One block. A mixer that has no heads, such as a recurrent one, counts as one head.

    Gemma 4 scales the whole stream after each block. `reach` is what that multiplies this block's
    stream by on its way to the top, and every write here is given as it arrives there.
    """

    def __init__(self, model: PreTrainedModel, layout: BlockLayout, reach_above: float) -> None:
        part, config = model.get_submodule, model.config.get_text_config(decoder=True)

        def norm(path: str | None) -> Norm | None:
            return Norm(part(path), layout.width) if path else None

        self.block = part(layout.block)
        self.attention, self.heads_out = part(layout.mixer), part(layout.mixer_out)
        self.has_heads, self.head_count = layout.heads > 0, layout.heads or 1
        self.attention_post_norm = norm(layout.writes["attention"].norm)
        self.norm, self.post_norm = norm(layout.ffn_norm), norm(layout.ffn_write.norm)
        self.ffn, self.has_experts = _ffn(part, layout), layout.experts is not None
        self.reach = reach_above * float(getattr(self.block, "layer_scalar", 1))
        self.write_scale = self.reach * getattr(config, "residual_multiplier", 1)

        self._others = {
            name: Site(part(write.norm or write.output), "output")
            for name, write in layout.writes.items()
        }
        ffn_paths = dict.fromkeys([layout.ffn_input, layout.ffn_write.output])
        self.paths = {"attention": [layout.mixer], "ffn": list(ffn_paths)}
        self.ffn_input = Site(part(layout.ffn_input), "input")
        self.sites = self.ffn.sites | self._others
        self.sites |= {
            "block_input": Site(self.block, "input"),
            "heads": Site(self.heads_out, "input"),
            "residual": Site(self.norm.module, "input") if self.norm else self.ffn_input,
            "ffn_output": Site(part(layout.ffn_write.output), "output"),
        }

    def normed(self, residual: Tensor) -> Tensor:
        """What the FFN is given."""
        return self.norm(residual) if self.norm else residual

    def writes(self, seen: Seen) -> Seen:
        """All that the block adds to the stream: its `ffn`, its `attention`, and any others."""
        ffn = self.post_norm(seen["ffn_output"]) if self.post_norm else seen["ffn_output"]
        added = {"ffn": ffn} | {name: seen[name] for name in self._others}
        return {name: write * self.write_scale for name, write in added.items()}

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


def _ffn(part: Callable[[str], nn.Module], layout: BlockLayout) -> Ffn:
    dense = DenseFfn(part, layout.dense) if layout.dense else None
    if layout.experts is None:
        assert dense
        return dense
    block = part(layout.ffn_input)
    routed = RoutedExperts(block, part(layout.experts), layout.experts_used)
    gate = part(layout.shared_gate) if layout.shared_gate else None
    return WithSharedExpert(block, routed, dense, gate) if dense else routed


class Anatomy:
    """In an encoder-decoder, `body` is the decoder."""

    def __init__(self, model: PreTrainedModel, layout: Layout) -> None:
        self.model, self.config = model, model.config.get_text_config(decoder=True)
        self.body, self.width = model.get_submodule(layout.body), layout.blocks[0].width
        self.layers: list[Layer] = []
        for block in reversed(layout.blocks):
            self.layers.insert(0, Layer(model, block, self.layers[0].reach if self.layers else 1))
        final_norm = Norm(model.get_submodule(layout.final_norm), self.width)
        self.unembedding = Unembedding(model, final_norm, layout.logit_scale)

        self.active_units = min(layer.ffn.active_units for layer in self.layers)
        self.most_heads = max(layer.head_count for layer in self.layers)
        self.has_experts = any(layer.has_experts for layer in self.layers)
        self.has_encoder: bool = model.config.is_encoder_decoder
        self.is_hooked = has_hooks(model)
        # Such a prompt is never padded, and shares no prefix with another.
        is_recurrent = not all(layer.has_heads for layer in self.layers)
        self.runs_alone = self.has_encoder or is_recurrent or depends_on_batch(model)
