"""The speed of `patch` and `trace` on GPT-2, beside TransformerLens and nnsight."""

import copy

import nnsight
import torch
from transformer_lens import patching
from transformer_lens.model_bridge import TransformerBridge

from benchmarks.measure import compare
from twinlens import load, patch, trace
from twinlens.causes.gradients import POINTS
from twinlens.causes.second_run import SecondRuns
from twinlens.causes.stacks import model_stacks
from twinlens.causes.trace import Traced
from twinlens.lm.model import Request

MODEL = "openai-community/gpt2"
FIRST, SECOND = (
    f"When Mary and John went to the store, {name} gave it to" for name in ("John", "Mary")
)
ANSWERS = " Mary", " John"


def patches(_sources, device):
    model = load(MODEL, device)
    bridge = TransformerBridge.boot_transformers(MODEL, device=device, dtype=torch.float32)
    first, second = (bridge.to_tokens(text, prepend_bos=False) for text in (FIRST, SECOND))
    right, wrong = (model.tokenizer(word)["input_ids"][0] for word in ANSWERS)

    def lead(logits):
        return logits[0, -1, right] - logits[0, -1, wrong]

    def ours():
        tables = [patch(model, FIRST, *ANSWERS, SECOND, by=by) for by in ("residual", "head")]
        return [round(effect, 1) for table in tables for effect in table["effect"]]

    def on_transformer_lens():
        _, cache = bridge.run_with_cache(second)
        ways = patching.get_act_patch_resid_pre, patching.get_act_patch_attn_head_out_all_pos
        leads = torch.cat([way(bridge, first, cache, lead).flatten() for way in ways])
        return [round(effect, 1) for effect in (lead(bridge(first)) - leads).tolist()]

    compare(ours, {"TransformerLens": (on_transformer_lens, 1)})


def traces(_sources, device):
    model = load(MODEL, device)
    traced = nnsight.NNsight(copy.deepcopy(model.network).requires_grad_(False))
    first, second = torch.tensor(
        model.tokenizer([FIRST, SECOND])["input_ids"], device=device
    ).split(1)
    right, wrong = (model.tokenizer(word)["input_ids"][0] for word in ANSWERS)
    request = Request.checked(FIRST, *ANSWERS, {})

    def estimate():
        with model_stacks(model, request) as stacks:
            [question] = stacks.questions(request)
            total = Traced.of(SecondRuns(request, SECOND, None, None).of(question, stacks)).total
        heads = [own.sum(0) for name, own in total.items() if name.kind == "head"]
        return [round(effect, 1) for effect in torch.cat(heads).tolist()]

    def run(ids, embedded=None):
        with traced.trace(ids, use_cache=False, logits_to_keep=1):
            blocks, seen = traced.transformer.h, nnsight.save([])
            if embedded is not None:
                blocks[0].input = embedded
            seen.append(blocks[0].input)
            for block in blocks:
                seen += [block.attn.c_proj.input, block.mlp.c_proj.input]
            logits = traced.output.logits[0, -1].save()
        return seen, logits[right] - logits[wrong]

    def on_nnsight():
        ours, theirs = run(first)[0], run(second)[0]
        effects = [0] * len(ours)
        for point in POINTS:
            with torch.enable_grad():
                seen, lead = run(first, torch.lerp(ours[0], theirs[0], point).requires_grad_())
                for part, gradient in enumerate(torch.autograd.grad(lead, seen)):
                    effects[part] += gradient * (ours[part] - theirs[part]) / len(POINTS)
        heads = [own[0].unflatten(1, (12, -1)).sum((0, 2)) for own in effects[1::2]]
        return [round(effect, 1) for effect in torch.cat(heads).tolist()]

    def whole(**options):
        trace(model, FIRST, **options)

    rivals = {
        "the same estimate on nnsight": (on_nnsight, 1),
        "all of trace, with its audit": (
            lambda: whole(targets=ANSWERS[0], contrast=ANSWERS[1], versus=SECOND),
            1,
        ),
        "all of trace, with no options": (whole, 1),
    }
    print(f"{first.shape[1]} tokens")
    compare(estimate, rivals)
