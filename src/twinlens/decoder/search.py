"""Choosing what rows write: greedily or by beams on the fast loop, or with `generate`.

Each search takes (rows, prefix length) prefixes and each row's allowance.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, GenerationMixin, PreTrainedModel

from twinlens.decoder.blocks import DecoderParts
from twinlens.decoder.rules import Allowance, TokenRules
from twinlens.decoder.stepping import Stepper
from twinlens.models.kernels import logit_chunks, top_tokens
from twinlens.models.top_tokens import TopTokens
from twinlens.models.weights import bias_of, shape_of, weight_of


@dataclass
class Written:
    """One row's output."""

    tokens: list[int] = field(default_factory=list)  # with its end token, if it reached one
    # In greedy search, the first banned token that would have won, and its place in `tokens`.
    banned_token: int | None = None
    banned_at: int | None = None

    def note_ban(self, token: int, step: int) -> None:
        if self.banned_token is None:
            self.banned_token, self.banned_at = token, step


@dataclass(frozen=True)
class Search:
    """What all the rows of a call share."""

    num_beams: int = 1
    forced_bos: bool = False  # whether `generate` writes the prefix's last token itself
    cached_tokens: float = torch.inf  # over all rows; more raise a MemoryError

    def require_room(self, cached_tokens: int) -> None:
        if cached_tokens > self.cached_tokens:
            raise MemoryError("The outputs have outgrown the batch's KV caches.")


class TokenPicker:
    """The argmax of `parts.logits`, found without making them all."""

    def __init__(self, parts: DecoderParts, rules: TokenRules) -> None:
        self.parts, self.rules = parts, rules
        weight, bias = weight_of(parts.head), bias_of(parts.head).float()
        if parts.logit_bias is not None:
            bias = bias + parts.logit_bias
        self.top_tokens = TopTokens(weight, bias)
        self.banned = torch.tensor(rules.banned_at(0), dtype=torch.long, device=weight.device)
        self.banned_weight, self.banned_bias = weight[self.banned].float(), bias[self.banned]

    def __call__(self, hidden: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Each row's token, and the banned token that would have beaten it, or else -1."""
        normed, banned = self.parts.final_norm(hidden).float(), self.rules.banned_at(step)
        logits, tokens = (best[:, 0] for best in self.top_tokens(normed, 1, banned))
        if not banned:
            return tokens, torch.full_like(tokens, -1)
        banned_logits = normed @ self.banned_weight.T + self.banned_bias
        rival_logits, rivals = banned_logits[:, : len(banned)].max(1)
        return tokens, self.banned[rivals].where(rival_logits > logits, -1)


def greedy(
    stepper: Stepper, pick: TokenPicker, prefixes: Tensor, allowances: Sequence[Allowance]
) -> list[Written]:
    """Rows are dropped as they finish. A GPU is waited for once a step."""
    outputs = [Written() for _ in allowances]
    live = list(zip(outputs, allowances, strict=True))
    unread = prefixes
    for step in range(max(allowance.tokens for allowance in allowances)):
        hidden = stepper.feed(unread[:, None])[:, 0]
        tokens, rivals = pick(hidden, step)
        picks = torch.stack([tokens, rivals, hidden.isfinite().all(1)], 1).tolist()
        finished = []
        for (output, allowance), (token, rival, is_finite) in zip(live, picks, strict=True):
            if not is_finite:
                raise FloatingPointError
            if rival >= 0:
                output.note_ban(rival, step)
            output.tokens.append(token)
            finished.append(token in pick.rules.end_tokens or allowance.is_spent(output.tokens))
        if all(finished):
            break
        if any(finished):
            compaction = stepper.drop(finished)
            live, tokens = [live[row] for row in compaction.rows], compaction.apply(tokens)
        unread = tokens[:, None]
    return outputs


def beam_search(
    stepper: Stepper,
    rules: TokenRules,
    prefixes: Tensor,
    allowances: Sequence[Allowance],
    search: Search,
) -> list[Written]:
    """Each row's best output by its mean log-probability, as `generate` has it by default."""
    rows, beams, device = len(prefixes), search.num_beams, prefixes.device
    end_tokens = prefixes.new_tensor(rules.end_tokens)
    outputs = [Written() for _ in allowances]
    live_rows = list(range(rows))
    written = prefixes.new_empty(rows, beams, 0)
    finished_scores = torch.full((rows, beams), -torch.inf, device=device)  # best first
    scores = finished_scores.clone()
    scores[:, 0] = 0  # the beams start out equal, so only one counts
    unread = prefixes[:, None].expand(-1, beams, -1)

    for step in range(max(allowance.tokens for allowance in allowances)):
        hidden = stepper.feed(unread)
        if not hidden.isfinite().all():
            raise FloatingPointError
        scores, parents, tokens = _candidates(stepper.parts, rules, hidden, scores, step)
        written = torch.cat([written.take_along_dim(parents[..., None], 1), tokens[..., None]], 2)
        ends = torch.isin(tokens, end_tokens) | _spent([allowances[r] for r in live_rows], written)
        length = step + 1 + search.forced_bos

        # A candidate that ends is kept only if it is among the best `beams`.
        new_scores = (scores / length).masked_fill(~ends, -torch.inf)[:, :beams]
        best_scores, best = new_scores.max(1)
        for row in (best_scores > finished_scores[:, 0]).nonzero()[:, 0].tolist():
            outputs[live_rows[row]].tokens = written[row, best[row]].tolist()
        finished_scores = torch.cat([finished_scores, new_scores], 1).topk(beams).values

        scores, going_on = scores.masked_fill(ends, -torch.inf).topk(beams)
        written = written.take_along_dim(going_on[..., None], 1)
        stepper.follow(parents.gather(1, going_on))

        done = (scores[:, 0] / length <= finished_scores[:, -1]).tolist()
        if all(done):
            break
        if any(done):
            compaction = stepper.drop(done)
            live_rows, written = [live_rows[r] for r in compaction.rows], compaction.apply(written)
            scores, finished_scores = compaction.apply(scores), compaction.apply(finished_scores)
        unread = written[..., -1:]
    return outputs


def library_search(
    network: PreTrainedModel,
    encoded: dict[str, Any],
    rules: TokenRules,
    prefixes: Tensor,
    allowances: Sequence[Allowance],
    search: Search,
) -> list[Written]:
    """For a decoder that the fast loop cannot stand in for. `encoded` holds the rows' states."""
    outputs, start = [Written() for _ in allowances], prefixes.shape[1]

    def ban(sequences: Tensor, scores: Tensor) -> Tensor:
        search.require_room(sequences.numel())
        if not scores.amax().isfinite():
            raise FloatingPointError
        step = sequences.shape[1] - start
        if step < 0 or not rules.bans_any:
            return scores
        winners = scores.argmax(1).tolist()
        for row, sequence in enumerate(sequences.tolist()):
            banned = rules.banned_at(step, sequence)
            scores[row, banned] = -torch.inf
            is_overruled = search.num_beams == 1 and winners[row] in banned
            if is_overruled and not is_over(row, sequence[start:]):
                outputs[row].note_ban(winners[row], step)
        return scores

    def stop(sequences: Tensor, _: Tensor | None) -> Tensor:
        return _spent(allowances, sequences[:, start:].unflatten(0, (len(outputs), -1))).flatten()

    def is_over(row: int, tokens: list[int]) -> bool:
        """`generate` fills a row that has stopped with end tokens."""
        return bool(tokens) and (tokens[-1] in rules.end_tokens or allowances[row].is_spent(tokens))

    # A shallow copy shares the weights, and leaves behind the checkpoint's repetition controls.
    plain = copy.copy(network)
    plain.generation_config = GenerationConfig(
        max_new_tokens=max(allowance.tokens for allowance in allowances) + search.forced_bos,
        num_beams=search.num_beams,
        decoder_start_token_id=int(prefixes[0, 0]),
        forced_bos_token_id=int(prefixes[0, -1]) if search.forced_bos else None,
        eos_token_id=rules.end_tokens,
        pad_token_id=rules.end_tokens[0],
        sequence_bias=network.generation_config.sequence_bias,
        use_cache=getattr(network.config, "use_cache", True),
    )
    # Whisper's own override would detect the language and move its window, so go past it.
    sequences = GenerationMixin.generate(
        plain,
        **encoded,
        decoder_input_ids=prefixes[:, :-1] if search.forced_bos else prefixes,
        logits_processor=[ban],
        stopping_criteria=[stop],
    )
    for row, tokens in enumerate(sequences[:, start:].tolist()):
        ends = (length for length in range(len(tokens)) if is_over(row, tokens[:length]))
        outputs[row].tokens = tokens[: next(ends, None)]
    return outputs


def _spent(allowances: Sequence[Allowance], written: Tensor) -> Tensor:
    """(rows, candidates): which of (rows, candidates, length) sequences may not go on."""
    rows = zip(allowances, written.tolist(), strict=True)
    spent = [[allowance.is_spent(tokens) for tokens in row] for allowance, row in rows]
    return torch.tensor(spent, device=written.device)


def _candidates(
    parts: DecoderParts, rules: TokenRules, hidden: Tensor, scores: Tensor, step: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's best continuations, best first: their summed log-probabilities, beams and tokens.

    There are enough that every beam goes on, however many are end tokens.
    """
    beams, vocabulary = scores.shape[1], shape_of(parts.head)[0]
    count = (1 + len(rules.end_tokens)) * beams
    per_beam = min(vocabulary, beams + len(rules.end_tokens))
    tokens, log_probabilities = [], []
    for chunk in logit_chunks(hidden.flatten(0, 1), vocabulary):
        all_tokens = parts.logits(chunk).float().log_softmax(1)
        all_tokens[:, rules.banned_at(step)] = -torch.inf
        tokens.append(top_tokens(all_tokens, per_beam))
        log_probabilities.append(all_tokens.gather(1, tokens[-1]))
    sums = (torch.cat(log_probabilities).view(*scores.shape, -1) + scores[..., None]).flatten(1)
    best_sums, best = sums.topk(min(count, sums.shape[1]))
    return best_sums, best // per_beam, torch.cat(tokens).view(len(scores), -1).gather(1, best)
