"""What a loaded model keeps between calls, and when it must not."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

from twinlens import TwinlensError
from twinlens.models.checks import state_of
from twinlens.models.model import as_model


def bare(network):
    return network


def lent(model):
    with model.prepared(bare) as network:
        return network


@pytest.fixture
def model():
    return as_model(tiny.decoder("llama"), bare)


def test_it_unpacks_as_a_pair_and_survives_a_pickle(model):
    network, tokenizer = model
    assert (network, tokenizer) == (model.network, model.tokenizer) == (model[0], model[-1])
    lent(model)
    assert torch.equal(
        lent(pickle.loads(pickle.dumps(model))).lm_head.weight, network.lm_head.weight
    )


def test_a_second_call_does_no_set_up_whatever_its_budget(model):
    first = lent(model)
    assert first is not model.network
    assert lent(model) is first
    assert lent(as_model(model, bare, batch_size=2, device="cpu", dtype="float32")) is first


EDITS = {
    "a weight": lambda network: network.model.norm.weight.data[3].mul_(1 + 2e-7),
    "a setting": lambda network: setattr(network.model.norm, "variance_epsilon", 0.1),
    "the config": lambda network: setattr(network.config, "num_hidden_layers", 2),
    "the generation config": lambda network: network.generation_config.update(eos_token_id=7),
    "a module": lambda network: setattr(network.model.layers[0].mlp, "act_fn", torch.nn.Tanh()),
    "a hook": lambda network: network.lm_head.register_forward_hook(lambda *_: None),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_change_after_loading_is_seen(model, edit):
    before = lent(model)
    EDITS[edit](model.network)
    assert lent(model) is not before


@given(
    st.sampled_from([torch.float32, torch.bfloat16]),
    st.sampled_from([(300, 32), (64, 64), (33, 257), (4, 16, 48)]),
    st.lists(st.integers(0, 15), min_size=2, max_size=2, unique=True),
    st.integers(0, 3),
)
def test_no_edit_of_a_weight_is_missed(dtype, shape, places, offset):
    values = torch.randn(torch.Size(shape).numel() + offset, generator=torch.manual_seed(0))
    module = torch.nn.ParameterList([values.to(dtype)[offset:].view(shape)])
    weight, (first, second) = module[0].data, places
    swap = [second, first]
    edits = [
        lambda: weight.copy_(weight.flip(0)),
        lambda: weight.index_copy_(-2, torch.tensor(places), weight[..., swap, :]),
        lambda: weight.index_copy_(-1, torch.tensor(places), weight[..., swap]),
        lambda: weight[..., first].neg_(),
        lambda: weight.neg_(),
        lambda: weight.view(torch.int16)[..., first, 2 * second].bitwise_xor_(1),
    ]
    states = [state_of(module)]
    for edit in edits:
        edit()
        states.append(state_of(module))
    assert len(set(states)) == len(edits) + 1
    assert state_of(module) == states[-1]


def test_threads_never_hold_the_same_copy(model):
    lent(model)
    together = Barrier(3)

    def hold(_):
        with model.prepared(bare) as network:
            together.wait(10)
            return network

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(hold, range(3)))) == 3


def test_a_call_that_fails_leaves_nothing_for_the_next(model):
    with pytest.raises(KeyError), model.prepared(bare) as spoilt:
        raise KeyError
    assert lent(model) is not spoilt


def test_another_dtype_gives_the_model_as_it_would_be_loaded(model, tmp_path):
    loaded = as_model(tiny.save(model, tmp_path), bare, dtype="bfloat16").network
    halved = as_model(model, bare, dtype="bfloat16").network
    ids = torch.arange(200)[None]
    assert torch.equal(halved(ids).logits, loaded(ids).logits)
    assert model.network.dtype == torch.float32


def test_a_mistyped_argument_is_named(model):
    with pytest.raises(TwinlensError, match="Did you mean 'batch_size'"):
        as_model(model, bare, batchsize=2)
