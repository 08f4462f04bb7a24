import copy

import pandas as pd
import plain_ffn
import pytest
import tiny
import torch
import transformers

from twinlens import TwinlensError, ffn_lens
from twinlens.lenses.ffn import families
from twinlens.lenses.ffn.ablation import Ablation
from twinlens.lenses.ffn.anatomy import Anatomy
from twinlens.lenses.ffn.answers import finish_answers
from twinlens.lenses.ffn.passage import plan_batches
from twinlens.lenses.ffn.reading import orthonormal_basis, subspace_similarity
from twinlens.lenses.ffn.tokens import encode_prompts, token_text
from twinlens.lenses.ffn.trace import trace

# They share a start, differ in length, and lie on both sides of a sliding window of 20.
PROMPTS = ["one: a", "one: bcd efg", "one: hi", "one: a long prompt, well past the window"]


def assert_matches_plain(pair, prompts, keys="gate", targets=None):
    table = ffn_lens(pair, prompts, k=4, keys=keys, targets=targets)
    for item, prompt in enumerate(prompts):
        ids, target = pair[1](prompt)["input_ids"], targets and targets[item]
        expected = pd.DataFrame(plain_ffn.ffn_lens(pair[0], ids, 4, keys, target))
        found = table[table["item"] == item]
        for column in ("target", "units", "token_ids"):
            assert found[column].tolist() == expected[column].tolist(), (item, column)
        assert found["contribution"].tolist() == pytest.approx(
            list(expected["contribution"]), abs=2e-3
        )


def test_every_family_has_a_test_model():
    assert {name.split("/")[0] for name in tiny.DECODERS} == families.FAMILIES.keys()


@pytest.mark.parametrize("name", tiny.DECODERS)
def test_a_batch_matches_the_plain_lens_on_each_item_alone(name):
    assert_matches_plain(tiny.decoder(name), PROMPTS)


@pytest.mark.parametrize("keys", ["up", "both", "raw"])
@pytest.mark.parametrize("name", ["llama", "phi3", "gpt2"])
def test_other_keys_and_given_targets(name, keys):
    assert_matches_plain(tiny.decoder(name), PROMPTS[:2], keys, targets=[40, 77])


@pytest.mark.parametrize("name", ["llama", "gemma3", "gpt2", "bloom", "opt"])
@torch.no_grad()
def test_parts_sum_to_the_logit_and_answers_match_generate(name):
    model, tokenizer = tiny.decoder(name)
    ids = tokenizer(PROMPTS[:3])["input_ids"]
    parts, passage = trace(Anatomy(model), ids, [-1] * 3, 4)
    answers = finish_answers(passage, tokenizer, parts.target.tolist(), 5)
    total = parts.embedding + parts.bias + parts.attention.sum(1) + parts.contribution.sum(1)
    for item, prompt in enumerate(torch.tensor([row]) for row in ids):
        logits = model(input_ids=prompt).logits[0, -1]
        assert torch.isclose(total[item], logits.max(), atol=1e-3)
        assert torch.isclose(
            parts.entropy[item], torch.distributions.Categorical(logits=logits).entropy(), atol=1e-3
        )
        written = model.generate(prompt, max_new_tokens=5, do_sample=False)[0, prompt.shape[1] :]
        text = tokenizer.decode(
            [t for t in written if t < len(tokenizer)], skip_special_tokens=True
        )
        assert answers[item] == text.split('"')[0].split("\n")[0].strip()


@pytest.mark.parametrize("name", ["llama", "gemma3", "opt"])
@torch.no_grad()
def test_ablation_zeroes_only_the_last_token_of_its_own_prompt(name):
    model, tokenizer = tiny.decoder(name)
    anatomy, ids = Anatomy(model), tokenizer(PROMPTS[:3])["input_ids"]
    zeroed = [{0: [1, 2, 3], 2: [5]}, {}, {1: list(range(20))}]
    ablation = Ablation(anatomy, ids)
    ablation.logits([{0: list(range(48))}] * 3)  # an earlier trial leaves no trace
    for prompt, units, found in zip(ids, zeroed, ablation.logits(zeroed), strict=True):
        hooks = []
        for layer, chosen in units.items():

            def zero(_, inputs, chosen=chosen):
                inputs[0].view(-1, 48)[-1, chosen] = 0

            hooks.append(anatomy.layers[layer].down.register_forward_pre_hook(zero))
        assert torch.allclose(
            found, model(input_ids=torch.tensor([prompt])).logits[0, -1], atol=1e-3
        )
        for hook in hooks:
            hook.remove()


def test_columns_and_default_k():
    table = ffn_lens(tiny.decoder("llama", hidden_size=256), "a")
    assert list(table) == [
        "item",
        "layer",
        "target",
        "contribution",
        "units",
        "token_ids",
        "tokens",
    ]
    assert table["layer"].tolist() == [0, 1, 2]
    assert [len(table.loc[0, name]) for name in ("units", "tokens")] == [2, 5]


def test_prompts_are_grouped_by_their_shots():
    prompts = [[shots] * 60 + [word, word] for word in range(5) for shots in (7, 8)]
    groups, _ = plan_batches(Anatomy(tiny.decoder("llama")[0]), prompts, 0, None)
    assert groups == [[0, 2, 4, 6, 8], [1, 3, 5, 7, 9]]


def test_a_loaded_pair_is_left_as_found():
    model, tokenizer = tiny.decoder("llama")
    model.train().model.norm.eval()
    tokenizer.backend_tokenizer.enable_truncation(3)
    before = copy.deepcopy(model.state_dict())
    expected = ffn_lens(tiny.decoder("llama"), PROMPTS)
    pd.testing.assert_frame_equal(ffn_lens((model, tokenizer), PROMPTS), expected)
    ffn_lens((model, tokenizer), PROMPTS, dtype="bfloat16")
    assert (model.training, model.model.norm.training, model.dtype) == (True, False, torch.float32)
    assert tokenizer.backend_tokenizer.truncation["max_length"] == 3
    assert all(torch.equal(before[name], values) for name, values in model.state_dict().items())
    for module in model.modules():
        assert not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def test_a_folder_gives_what_its_pair_gives(tmp_path):
    pair = tiny.decoder("gemma3")
    pd.testing.assert_frame_equal(
        ffn_lens(tiny.save(pair, tmp_path), PROMPTS), ffn_lens(pair, PROMPTS)
    )


def test_a_model_that_breaks_its_familys_sum_is_refused_by_name():
    model, tokenizer = tiny.decoder("llama")
    model.name_or_path = "owner/odd"
    model.model.layers[1].mlp.register_forward_hook(lambda _, __, output: 1.5 * output)
    with pytest.raises(TwinlensError, match=r"owner/odd \(llama\) fails the FFN Lens self-check"):
        ffn_lens((model, tokenizer), "a")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tiny.decoder("mixtral"), "architecture is 'mixtral'"),
        (lambda: tiny.decoder("opt", do_layer_norm_before=False), "not built like the rest"),
        (lambda: tiny.encoder_decoder("t5"), "use the DecoderLens"),
        (lambda: tiny.decoder("llama")[0], r"\(model, tokenizer\) pair"),
    ],
)
def test_unsupported_models_are_refused(build, message):
    with pytest.raises(TwinlensError, match=message):
        ffn_lens(build(), "a")


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        (["a", "x" * 200], {}, "Prompt 1 has 201 tokens, and this model takes at most 128"),
        (["a", " "], {}, "Prompt 1 is empty"),
        ([], {}, "no prompts"),
        ("a", {"k": 0}, "k must be above zero"),
        ("a", {"k": 500}, "have 128 units"),
        ("a", {"keys": "gates"}, "Did you mean 'gate'"),
        ("a", {"targets": [1, 2]}, "2 targets for 1 prompts"),
        ("a", {"targets": 9999}, "id below 300"),
        ("a", {"dtype": "float"}, "Did you mean"),
        ("a", {"device": "cuda:99"}, "no such GPU"),
    ],
)
def test_bad_input_is_named(prompts, options, message):
    with pytest.raises(TwinlensError, match=message):
        ffn_lens(tiny.decoder("gpt2"), prompts, **options)


def test_prompt_and_target_are_tokenised_together_with_one_bos():
    tokenizer = tiny.byte_tokenizer(merges=[("Ġ", "P")])
    ids, targets = encode_prompts(tokenizer, ["is ", "is", "<s>is"], ["Paris", " Paris", None], 300)
    assert ids == [tokenizer("is")["input_ids"]] * 3
    assert [token_text(tokenizer, target) for target in targets[:2]] == [" P", " P"]


def test_partial_characters_are_shown_as_bytes():
    tokenizer = tiny.byte_tokenizer()
    assert [token_text(tokenizer, id_) for id_ in tokenizer("小")["input_ids"][1:]] == [
        r"\xe5",
        r"\xb0",
        r"\x8f",
    ]
    pieces = transformers.LlamaTokenizer(
        vocab={"<unk>": 0, "<s>": 1, "</s>": 2, "<0xE5>": 3, "▁a": 4}, merges=[]
    )
    assert [token_text(pieces, id_) for id_ in (3, 4, 99)] == [r"\xe5", " a", ""]


def test_dependent_keys_add_no_direction():
    first, second = torch.randn(2, 16, generator=torch.Generator().manual_seed(0))
    basis = orthonormal_basis(torch.stack([first, 2 * first, second, first - second])[None])
    assert int(basis.any(1).sum()) == 2
    assert subspace_similarity(
        basis, orthonormal_basis(torch.stack([second, first])[None])
    ) == pytest.approx(1)


def test_similarity_is_the_mean_cosine_of_principal_angles():
    axes = torch.eye(4)
    tilted = torch.stack([axes[0], 0.6 * axes[1] + 0.8 * axes[2]])
    assert subspace_similarity(axes[:2].T[None], tilted.T[None]) == pytest.approx(0.8)


def test_stages_are_given_only_where_the_ffn_helps():
    table = ffn_lens(tiny.decoder("llama"), PROMPTS, source_words="small")
    assert (table["stage"].notna() == (table["contribution"] > 0)).all()
    assert 0 < table["stage"].notna().sum() < len(table)
