"""Claim D1 on Flan-T5-large, under choices that the paper's authors may have made."""

from twinlens import decoder_lens, load
from twinlens.datasets.countries import read_countries
from twinlens.studies.capitals.items import CAPITALISED, LOWER_CASE, questions, score
from twinlens.studies.capitals.summary import inner_gain
from twinlens.text.folding import fold, strip_latin_accents

MODEL = "google/flan-t5-large"
TOP = 24
NAMING_LAYERS = range(20, TOP + 1)  # no lower one gets a tenth exactly right
ANSWERING_LAYERS = range(12, TOP + 1)  # with those that answer in a sentence
QUESTION = "What is the capital of {country}?"
INSTRUCTION = f"Answer the following question. {QUESTION}"


def run(sources, device):
    pair = load(MODEL, device)
    countries = read_countries(sources.file("capitals", "countries.json"))
    for casing in (CAPITALISED, LOWER_CASE):
        for name, correct in _variants(pair, countries, casing).items():
            rows = correct.rename("correct").reset_index()
            print(f"{casing}, {name}: {_best_inner_layer(rows, casing)}")


def _variants(pair, countries, casing):
    """For each, whether every country's every layer is right."""

    def ask(prompt=QUESTION, layers=NAMING_LAYERS, cap=16):
        asked = questions(countries, prompt)
        asked = asked[asked["casing"] == casing].drop(columns="item").reset_index(drop=True)
        table = decoder_lens(pair, asked["prompt"], layers=layers, max_new_tokens=cap)
        return score(table.join(asked, on="item"), cities=[]).set_index(["country", "layer"])

    ours = ask()
    with pair[0].encoder.final_layer_norm.register_forward_hook(_again):
        normed_twice = ask(layers=[TOP]).combine_first(ours)
    longer = ask(layers=ANSWERING_LAYERS, cap=32)
    return {
        "our default": ours["correct"],
        "the top layer normed twice": normed_twice["correct"],
        "a match that minds case": ours.apply(_is_verbatim, axis=1),
        "32 tokens": longer["correct"],
        "a capital anywhere in those": longer.apply(_names_a_capital, axis=1),
        "an instruction first": ask(INSTRUCTION)["correct"],
    }


def _best_inner_layer(rows, casing):
    """Each layer's accuracy, and the study's own test of D1."""
    accuracy = rows.groupby("layer")["correct"].mean()
    by_layer = ", ".join(f"{layer}: {share:.0%}" for layer, share in accuracy.items())
    gain = inner_gain(rows, casing, ">")
    return by_layer + "; {quantity}: {value:.1%} [{low:.1%}, {high:.1%}]".format_map(gain)


def _again(norm, _inputs, normed):
    """Transformers' last hidden state is already normed, so norming every layer's does this."""
    return norm.forward(normed)


def _is_verbatim(row):
    return row["output"] in row["capitals"]


def _names_a_capital(row):
    """Not counting the country's name, which every such sentence repeats."""
    texts = row["output"], row["name"], *row["capitals"]
    output, country, *capitals = (strip_latin_accents(fold(text)) for text in texts)
    said = output.replace(f"capital of {country}", "")
    return any(capital in said for capital in capitals)
