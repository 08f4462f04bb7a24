"""f(Enc(w)_i): the states at sites in the encoder, each through its final norm exactly once."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from twinlens.decoder.blocks import FAST_DECODERS
from twinlens.decoder.layout import EncoderLayout, EncoderSite, run_encoder
from twinlens.decoder.threads import Worker, count_workers, in_threads
from twinlens.models.checks import require_finite
from twinlens.models.copying import private_copy
from twinlens.models.inspection import is_plain
from twinlens.models.kernels import use_cpu_kernels
from twinlens.models.sites import Site, visiting

CPU_POSITIONS = 768  # encoded at a time: enough for fast products, and few enough to stay in cache


class SiteEncoder:
    """Reads the states at any sites, on copies of the network's encoder."""

    def __init__(self, network: PreTrainedModel, layout: EncoderLayout) -> None:
        self.network = network
        self.layout = layout
        self.module = private_copy(network.get_encoder())
        use_cpu_kernels(self.module)
        self.suits_threads = network.device.type == "cpu" and is_plain(network)
        # Padding changes what some encoders compute, such as those that attend in blocks.
        self.suits_padding = network.config.model_type in FAST_DECODERS

    def encode(
        self, features: Sequence[Tensor], sites: Sequence[EncoderSite]
    ) -> tuple[Tensor, Tensor]:
        """(inputs, sites, positions, width) states, and the (inputs, positions) attention mask.

        Args:
            features: Each input's token ids, spectra or samples.
        """
        size = len(features) if self.suits_padding else 1
        if self.network.device.type == "cpu":
            size = min(size, max(1, CPU_POSITIONS // max(one.shape[-1] for one in features)))
        pieces = [features[start : start + size] for start in range(0, len(features), size)]

        def encode_pieces(worker: Worker) -> list[list[list[Tensor]]]:
            return [self._encode_piece(piece, sites, worker) for piece in pieces[worker.rows]]

        workers = count_workers(len(pieces), 2) if self.suits_threads else 1
        by_piece = in_threads(encode_pieces, workers)
        by_input = [input_states for piece in by_piece for input_states in piece]

        lengths = torch.tensor([len(input_states[0]) for input_states in by_input])
        attention_mask = torch.arange(int(lengths.max())) < lengths[:, None]
        shape = len(features), len(sites), attention_mask.shape[1], self.layout.width
        states = torch.zeros(shape, dtype=self.network.dtype, device=self.network.device)
        for row, input_states in zip(states, by_input, strict=True):
            for padded, site_states in zip(row, input_states, strict=True):
                padded[: len(site_states)] = site_states
        return states, attention_mask.to(states.device)

    def _encode_piece(
        self, features: Sequence[Tensor], sites: Sequence[EncoderSite], worker: Worker
    ) -> list[list[Tensor]]:
        """For each input, each site's (positions, width) states."""
        worker.stop_if_cancelled()
        encoder = private_copy(self.module)  # so that no other thread meets its hooks
        norm = encoder.get_submodule(self.layout.final_norm) if self.layout.final_norm else None
        kept: dict[EncoderSite, Tensor] = {}

        def keep(site: EncoderSite, hidden: Tensor) -> None:
            kept[site] = norm(hidden) if norm else hidden.clone()

        # Padding is on the right, where it shifts no position.
        batch = pad_sequence(list(features), batch_first=True)
        is_real = pad_sequence([torch.ones(len(one)) for one in features], batch_first=True)
        inner = [site for site in sites if site != self.layout.top]
        with visiting((self._place(encoder, site), partial(keep, site)) for site in inner):
            output = run_encoder(self.network, encoder, batch, is_real).last_hidden_state
        require_finite(output, self.network)
        kept[self.layout.top] = output  # which the encoder has normed itself
        lengths = [output.shape[1] if self.layout.speech else len(one) for one in features]
        return [[kept[site][row, :length] for site in sites] for row, length in enumerate(lengths)]

    def _place(self, encoder: nn.Module, site: EncoderSite) -> Site:
        path, side = self.layout.places[site]
        return Site(encoder.get_submodule(path), side, before_hooks=side == "input")
