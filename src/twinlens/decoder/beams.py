"""Beam search on the fast loop, by the rules that Transformers' `generate` has by default."""

import torch
from torch import Tensor

from twinlens.decoder.settings import GenerationSettings
from twinlens.decoder.stepping import Stepper
from twinlens.models.kernels import logit_chunks, top_tokens


def beam_search(
    stepper: Stepper, vocabulary: int, prefixes: Tensor, settings: GenerationSettings
) -> list[list[int]]:
    """Each row's best new tokens, judged by their mean log-probability."""
    rows, beams, device = len(prefixes), settings.num_beams, prefixes.device
    end_tokens = prefixes.new_tensor(settings.end_tokens)
    outputs: list[list[int]] = [[] for _ in prefixes]
    live_rows = torch.arange(rows, device=device)
    written = prefixes.new_empty(rows, beams, 0)
    finished_scores = torch.full((rows, beams), -torch.inf, device=device)  # best first
    scores = finished_scores.clone()
    scores[:, 0] = 0  # the beams start out equal, so only one counts
    unread = prefixes[:, None].expand(-1, beams, -1)

    for step in range(settings.max_new_tokens):
        hidden = stepper.feed(unread)
        scores, parents, tokens = _candidates(stepper, vocabulary, hidden, scores, settings, step)
        written = torch.cat([written.take_along_dim(parents[..., None], 1), tokens[..., None]], 2)
        ends = torch.isin(tokens, end_tokens) | (step + 1 == settings.max_new_tokens)
        length = step + 1 + settings.forced_bos

        # A candidate that ends is kept only if it is among the best `beams`.
        new_scores = (scores / length).masked_fill(~ends, -torch.inf)[:, :beams]
        best_scores, best = new_scores.max(1)
        for row in (best_scores > finished_scores[:, 0]).nonzero()[:, 0].tolist():
            outputs[live_rows[row]] = written[row, best[row]].tolist()
        finished_scores = torch.cat([finished_scores, new_scores], 1).topk(beams).values

        scores, going_on = scores.masked_fill(ends, -torch.inf).topk(beams)
        written = written.take_along_dim(going_on[..., None], 1)
        stepper.follow(parents.gather(1, going_on))

        done = scores[:, 0] / length <= finished_scores[:, -1]
        if done.all():
            break
        if done.any():
            compaction = stepper.drop(done)
            live_rows, written = compaction.apply(live_rows), compaction.apply(written)
            scores, finished_scores = compaction.apply(scores), compaction.apply(finished_scores)
        unread = written[..., -1:]
    return outputs


def _candidates(
    stepper: Stepper,
    vocabulary: int,
    hidden: Tensor,
    scores: Tensor,
    settings: GenerationSettings,
    step: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's best continuations, best first: their summed log-probabilities, beams and tokens.

    There are enough that `num_beams` of them go on, however many are end tokens.
    """
    count = (1 + len(settings.end_tokens)) * settings.num_beams
    per_beam = min(vocabulary, settings.num_beams + len(settings.end_tokens))
    tokens, log_probabilities = [], []
    for chunk in logit_chunks(hidden.flatten(0, 1), vocabulary):
        all_tokens = stepper.parts.logits(chunk).float().log_softmax(1)
        all_tokens[:, settings.suppressed_at(step)] = -torch.inf
        tokens.append(top_tokens(all_tokens, per_beam))
        log_probabilities.append(all_tokens.gather(1, tokens[-1]))
    sums = (torch.cat(log_probabilities).view(*scores.shape, -1) + scores[..., None]).flatten(1)
    best_sums, best = sums.topk(min(count, sums.shape[1]))
    return best_sums, best // per_beam, torch.cat(tokens).view(len(scores), -1).gather(1, best)
