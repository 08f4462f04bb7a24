"""Dec(states): what the model's decoder writes, or how likely it finds a text, given any states."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from twinlens.decoder.beams import beam_search
from twinlens.decoder.families import Family
from twinlens.decoder.generate import generate
from twinlens.decoder.greedy import greedy, token_picker
from twinlens.decoder.settings import GenerationSettings
from twinlens.decoder.stepping import Stepper
from twinlens.decoder.threads import Share, count_workers, in_threads
from twinlens.models.checks import require_finite
from twinlens.models.copying import private_copy, users_hooks
from twinlens.models.inspection import depends_on_batch, has_hooks, is_quantised
from twinlens.models.kernels import float32_logits, use_cpu_kernels

FEWEST_ROWS = 12  # for a thread, since each one reads all the weights at every step
FORCED_BYTES = 1e8  # of logits and keys, in one teacher-forced pass


def suits_fast_loop(model: Any, family: Family) -> bool:
    """The fast loop does not call whole blocks, so it would skip their hooks."""
    on_one_device = len({parameter.device for parameter in model.parameters()}) == 1
    is_plain = not (is_quantised(model) or _has_hooks_after_encoder(model))
    return family.parts is not None and on_one_device and is_plain


class Decoder:
    """Decodes rows, on a copy of the model's modules. A row is one input's states at one site.

    Every method takes `states` (rows, positions, width), `attention_mask` (rows, positions) and
    `prefixes` (rows, prefix length), on the model's device.
    """

    def __init__(
        self, model: Any, family: Family, settings: GenerationSettings, *, fast: bool
    ) -> None:
        self.model = private_copy(model)
        self.family = family
        self.settings = settings
        # A hook may have been written for one sequence, and is then given one.
        self.one_at_a_time = not fast and depends_on_batch(model)
        self.cached_tokens: float = math.inf  # over all rows; more raise a MemoryError

        head = self.model.get_output_embeddings()
        self.vocabulary = head.out_features
        if model.dtype.itemsize < 4 and not has_hooks(head):
            head.forward = partial(float32_logits, private_copy(head))
        self.parts = family.parts(self.model) if fast and family.parts else None
        is_greedy = settings.num_beams == 1
        self.pick = token_picker(self.parts) if self.parts and is_greedy else None
        use_cpu_kernels(self.model.get_decoder(), prepack=True)
        use_cpu_kernels(head, prepack=self.pick is None)  # `pick` has a packed copy of its own

    def write(self, states: Tensor, attention_mask: Tensor, prefixes: Tensor) -> list[list[int]]:
        """Each row's new tokens, with its end token if it reached one."""
        if self.parts is None:
            return self._generate(states, attention_mask, prefixes)

        def write_share(share: Share) -> list[list[int]]:
            stepper = self.stepper(states[share.rows], attention_mask[share.rows], share)
            if self.pick is None:
                return beam_search(stepper, self.vocabulary, prefixes[share.rows], self.settings)
            return greedy(stepper, self.pick, prefixes[share.rows], self.settings)

        workers = count_workers(len(states), FEWEST_ROWS) if states.is_cpu else 1
        shares = in_threads(write_share, workers)
        return [shares[row % workers][row // workers] for row in range(len(states))]

    def log_probabilities(
        self, states: Tensor, attention_mask: Tensor, prefixes: Tensor, tokens: list[int]
    ) -> list[float]:
        """For each row, the summed log-probability that `tokens` follow its prefix."""
        targets = prefixes.new_tensor(tokens).expand(len(prefixes), -1)
        decoder_input_ids = torch.cat([prefixes, targets[:, :-1]], 1)
        floats_per_row = decoder_input_ids.shape[1] * self.vocabulary + 2 * states[0].numel()
        sums = []
        for rows in self._groups(len(states), max(1, int(FORCED_BYTES / 4 / floats_per_row))):
            logits = self.forced_logits(states[rows], attention_mask[rows], decoder_input_ids[rows])
            all_tokens = logits[:, -len(tokens) :].float().log_softmax(2)
            sums += all_tokens.gather(2, targets[rows, :, None]).sum((1, 2)).tolist()
        require_finite(torch.tensor(sums), self.model)
        return sums

    def forced_logits(
        self, states: Tensor, attention_mask: Tensor, decoder_input_ids: Tensor
    ) -> Tensor:
        """(rows, tokens, vocabulary), from one teacher-forced pass of the model itself."""
        outputs = self.model(
            encoder_outputs=BaseModelOutput(last_hidden_state=states),
            attention_mask=attention_mask.long(),
            decoder_input_ids=decoder_input_ids,
            use_cache=False,
            return_dict=True,
        )
        return outputs.logits.to(states.device)

    def stepper(self, states: Tensor, attention_mask: Tensor, share: Share) -> Stepper:
        """The fast loop's decoder, before its first token."""

        def watch(hidden: Tensor, length: int) -> None:
            share.stop_if_cancelled()
            require_finite(hidden, self.model)
            self._require_room(hidden.shape[0] * hidden.shape[1] * length * share.workers)

        assert self.parts is not None
        return Stepper(self.parts, states, attention_mask, watch, speech=self.family.speech)

    def _generate(
        self, states: Tensor, attention_mask: Tensor, prefixes: Tensor
    ) -> list[list[int]]:
        def watch(tokens: Tensor, scores: Tensor) -> Tensor:
            require_finite(scores.amax(), self.model)
            self._require_room(tokens.numel())
            return scores

        outputs = []
        for rows in self._groups(len(states), len(states)):
            given = states[rows], attention_mask[rows], prefixes[rows]
            outputs += generate(self.model, *given, self.settings, watch)
        return outputs

    def _groups(self, rows: int, size: int) -> Iterator[slice]:
        size = 1 if self.one_at_a_time else size
        return (slice(start, start + size) for start in range(0, rows, size))

    def _require_room(self, cached_tokens: int) -> None:
        if cached_tokens > self.cached_tokens:
            raise MemoryError("The outputs have outgrown the batch's KV caches.")


def _has_hooks_after_encoder(model: Any) -> bool:
    after_encoder = model.get_decoder(), model.get_output_embeddings()
    # The model itself, and for BART's kind the module that holds both halves.
    around = [part for part in model.modules() if model.get_decoder() in part.children()]
    return any(map(has_hooks, after_encoder)) or any(map(users_hooks, [model, *around]))
