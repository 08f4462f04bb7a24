import pytest
import torch

from twinlens.models import screening
from twinlens.models.screening import TopTokens

VOCABULARY, WIDTH = 9001, 96
needs_vnni = pytest.mark.skipif(
    not screening._suits_screening(torch.empty(VOCABULARY, 1)), reason="this CPU has no VNNI"
)


def unembedding(seed):
    """With what real ones have: a large mean, features and rows of many sizes, and near twins."""
    torch.manual_seed(seed)
    weight = torch.randn(VOCABULARY, WIDTH) * torch.rand(VOCABULARY, 1) * torch.rand(WIDTH) + 3
    weight[1::2] = weight[:-1:2] + 1e-3 * torch.randn(VOCABULARY // 2, WIDTH)
    hidden = torch.randn(70, WIDTH) * torch.logspace(-2, 2, 70)[:, None]
    hidden[:, 5] *= 20
    return weight, hidden


@pytest.mark.parametrize("screened", [pytest.param(True, marks=needs_vnni), False])
@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("biased", [False, True])
def test_the_top_tokens_are_those_of_the_whole_product(biased, count, screened, monkeypatch):
    weight, hidden = unembedding(count)
    bias = torch.randn(VOCABULARY) * biased
    expected = hidden.double() @ weight.double().T + bias
    suppressed = expected[:9].argmax(1).tolist()
    expected[:, suppressed] = -torch.inf
    if screened:
        monkeypatch.delattr(TopTokens, "_plain")
    else:
        monkeypatch.setattr(screening, "SMALLEST_VOCABULARY", 10**6)
    logits, tokens = TopTokens(weight, bias)(hidden, count, suppressed)
    # Float32 itself cannot order logits closer than this.
    rounding = 2e-6 * hidden.norm(dim=1, keepdim=True) * weight.norm(dim=1).max()
    assert ((expected.gather(1, tokens) - expected.topk(count).values).abs() <= rounding).all()
    assert ((expected.gather(1, tokens) - logits).abs() <= rounding).all()
    assert (tokens == expected.topk(count).indices).float().mean() > 0.98


@needs_vnni
def test_no_logit_is_above_its_ceiling():
    weight, hidden = unembedding(0)
    ceilings, unit, shift = screening._Screen(weight).ceilings(hidden, None, [])
    assert (hidden @ weight.T <= ceilings[:, :VOCABULARY] * unit + shift).all()


def test_flat_logits_half_precision_and_almost_all_tokens_suppressed():
    weight, hidden = unembedding(0)
    top = TopTokens(weight.bfloat16())
    assert top(torch.zeros(2, WIDTH), 3)[0].eq(0).all()
    expected = (hidden @ weight.bfloat16().float().T).amax(1)
    assert torch.allclose(top(hidden)[0][:, 0], expected, rtol=1e-3, atol=1e-3)
    assert top(hidden, 2, range(2, VOCABULARY))[1].sort().values.eq(torch.arange(2)).all()
