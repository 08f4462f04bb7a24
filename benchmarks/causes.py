"""Tracing and steering, on published results and real facts."""

import json
from itertools import permutations

import numpy as np
import pandas as pd

from benchmarks.measure import estimate
from twinlens import ablate, compare, ffn_lens, generate, load, logit_lens, patch, trace
from twinlens.causes.audit import audited_sets
from twinlens.causes.second_run import SecondRuns
from twinlens.causes.stacks import model_stacks
from twinlens.causes.trace import Traced
from twinlens.lm.model import Request
from twinlens.metrics.bootstrap import mean_draws

GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"
# As Wang and others (2023) name them, in "Interpretability in the Wild".
IOI_HEADS = {
    "name movers": ["9.9", "9.6", "10.0"],
    "S-inhibition heads": ["7.3", "7.9", "8.6", "8.10"],
    "induction heads": ["5.5", "5.8", "5.9", "6.9"],
}
NAMES = ["Mary", "John", "Tom", "Anna"]
SENTENCES = [
    "When {} and {} went to the store, {} gave a drink to",
    "After {} and {} left the school, {} passed the ball to",
]
FACTS, UNIT_COUNTS = 50, (10, 30, 100, 200, 300, 1000, 3000)


def indirect_objects(_sources, device):
    model, rows = load(GPT2, device), []
    for place, (giver, taker) in enumerate(list(permutations(NAMES, 2))[:8]):
        order = (giver, taker) if place % 4 < 2 else (taker, giver)
        sentence = SENTENCES[place % 3 % 2]
        texts = {"text": sentence.format(*order, giver), "versus": sentence.format(*order, taker)}
        rows.append(texts | {"target": f" {taker}", "contrast": f" {giver}"})
    prompts = pd.DataFrame(rows)
    exact = patch(model, prompts, by="head").groupby(["layer", "index"])["effect"].mean()
    heads = trace(model, prompts).query("kind == 'head'")
    means = heads.groupby(["layer", "index"])[["effect", "direct"]].mean()
    for column in means:
        top = [f"{layer}.{head}" for layer, head in means[column].nlargest(12).index]
        held = {kind: [head for head in own if head in top] for kind, own in IOI_HEADS.items()}
        correlation = np.corrcoef(means[column], exact)[0, 1]
        print(f"{column}: correlates with patching at {correlation:.3f}; its top 12 hold {held}")


def facts(sources, device):
    for name in (GPT2, SMOL):
        model = load(name, device)
        known = _known_facts(model, sources).head(32)
        table = trace(model, known["text"], known["target"], blank=known["subject"])
        on_subject, chance = [], []
        for item, units in table.query("kind == 'unit'").groupby("item"):
            tokens = _subject_tokens(model, known.iloc[item])
            on_subject.append(units["position"].isin(tokens).mean())
            chance.append(
                len(tokens) / (len(model.tokenizer(known["text"][item])["input_ids"]) - tokens[0])
            )
        closed = table.query("kind == 'unit'").groupby("item").first().filter(regex="^closed")
        print(f"{name}, {len(known)} facts: {_mean(on_subject)} of the top 30 are on the subject")
        print(f"  it has {_mean(chance)} of the tokens that the blank can change")
        print(f"  median share of the gap closed: {closed.median().round(2).to_dict()}")
        chosen = (
            trace(model, known["text"], known["target"], top=1).groupby("item")["blanked"].first()
        )
        hits = [
            any(word in known["subject"][n] for word in own.split(", "))
            for n, own in chosen.items()
        ]
        print(
            f"  with no options, the blanked words touch the subject in {_mean(hits)}", flush=True
        )


def agreement(sources, device):
    """Units are ranked on 30 pairs, and patched at all positions in 30 others."""
    pairs = pd.read_json(sources.mirror / "agreement/nounpp_test.json", lines=True)
    pairs = pairs.sample(60, random_state=0, ignore_index=True)
    request = Request.checked(
        pairs["clean_prefix"], pairs["clean_answer"], pairs["patch_answer"], {}
    )
    second_runs = SecondRuns(request, pairs["patch_prefix"], None, None)
    for name in (GPT2, SMOL):
        with model_stacks(load(name, device), request) as stacks:
            runs = [second_runs.of(question, stacks) for question in stacks.questions(request)]
            total, direct = {}, {}
            for traced in map(Traced.of, runs[:30]):
                for sums, effects in ((total, traced.total), (direct, traced.direct)):
                    sums |= {
                        n: sums.get(n, 0) + own.sum(0, keepdim=True) for n, own in effects.items()
                    }
            print(f"{name}: the share of the effect that so many units close, on held-out pairs")
            for count in UNIT_COUNTS:
                generator = np.random.default_rng(0)
                sets = audited_sets(stacks, total, direct, dict.fromkeys(total), count, generator)
                sets = {audit: own for (group, audit), own in sets.items() if group == "unit"}
                falls = np.sum([own.falls(list(sets.values())) for own in runs[30:]], 0)
                shares = falls / sum(own.gap for own in runs[30:])
                print(
                    f"  {count}: {dict(zip(sets, shares.round(2).tolist(), strict=True))}",
                    flush=True,
                )


def steering(sources, device):
    """Each fact is steered to another's answer. Damage is to facts of other relations."""
    model = load(GPT2, device)
    known = _known_facts(model, sources)
    lengths = [len(ids) for ids in model.tokenizer(known["text"].tolist())["input_ids"]]
    pairs = known.assign(length=lengths).pipe(lambda own: own.merge(own, on=["relation", "length"]))
    pairs = pairs[pairs["target_x"] != pairs["target_y"]].sample(frac=1, random_state=0)
    found = []
    for fact in pairs.drop_duplicates("text_x").head(FACTS).itertuples():
        table = trace(model, fact.text_x, fact.target_x, fact.target_y, fact.text_y, top=100)
        unrelated = known[known["relation"] != fact.relation].sample(8, random_state=len(found))
        ranked, row = table.query("kind == 'unit'"), {}
        random = ranked.assign(index=np.random.default_rng(len(found)).permutation(3072)[:100])
        for label, units in (
            ("10", ranked[:10]),
            ("30", ranked[:30]),
            ("100", ranked),
            ("100 random", random),
        ):
            [output] = generate(model, fact.text_x, units, 0, 1, versus=fact.text_y)["output"]
            row[label, "switch the answer"] = output.strip() != "" and fact.target_y.startswith(
                output
            )
            everywhere = list(zip(units["layer"], units["index"], strict=True))
            harm = ablate(model, unrelated["text"], everywhere, targets=unrelated["target"])
            row[label, "break unrelated facts when zeroed"] = (
                harm.groupby("item")["rank_after"].first() > 1
            ).mean()
        found.append(row)
    for (label, measure), values in pd.DataFrame(found).items():
        print(f"{label} units {measure}: {_mean(values)} of {len(found)} facts")


def controls(sources, device):
    """How often zeroing the FFN Lens's units, or a control's, dethrones a right answer."""
    model = load(GPT2, device)
    known = _known_facts(model, sources).head(FACTS)
    harm = ablate(model, known["text"], ffn_lens(model, known["text"]))
    for control in ("", "random_", "matched_"):
        print(f"{control or 'critical '}units: {_mean(harm[f'{control}rank_after'] > 1)}")
    print(f"another fact's answer changes: {_mean(harm['others_changed'])}")


def fine_tuning(sources, device):
    questions = _facts(sources).head(20)["text"]
    chats = [[{"role": "user", "content": f"Complete this: {text}"}] for text in questions]
    rows = compare(SMOL, f"{SMOL}-Instruct", chats, device=device).query("kind == 'ffn'")
    rows = rows.assign(difference=rows["other_contribution"] - rows["contribution"])
    means = rows.groupby("layer")[["difference", "kl_closed"]].mean()
    share = means["difference"].iloc[-1] / means["difference"].sum()
    print(f"the last FFN holds {share:.0%} of the FFNs' difference in logits")
    print(f"swapping it closes {means['kl_closed'].iloc[-1]:.0%} of the gap")


def _facts(sources):
    rows = []
    for path in sorted((sources.mirror / "facts").glob("*.json")):
        relation = json.loads(path.read_bytes())
        for fact in relation["samples"][:150]:
            text = relation["prompt_templates"][0].format(fact["subject"])
            rows.append((path.stem, fact["subject"], text, f" {fact['object']}"))
    table = pd.DataFrame(rows, columns=["relation", "subject", "text", "target"])
    return table.sample(frac=1, random_state=0, ignore_index=True)


def _known_facts(model, sources):
    """Those whose answer is one token and the model's own, and is not in the subject."""
    table = _facts(sources)
    own = logit_lens(model, table["text"], top=1).groupby("item")["target_text"].last()
    is_copied = [answer.strip() in text for answer, text in zip(own, table["text"], strict=True)]
    return table[(table["target"] == own) & ~np.array(is_copied)].reset_index(drop=True)


def _subject_tokens(model, fact):
    start = fact["text"].index(fact["subject"])
    offsets = model.tokenizer(fact["text"], return_offsets_mapping=True)["offset_mapping"]
    return [
        at
        for at, (first, last) in enumerate(offsets)
        if last > start and first < start + len(fact["subject"])
    ]


def _mean(values):
    return estimate(mean_draws(values, range(len(values))), len(values))
