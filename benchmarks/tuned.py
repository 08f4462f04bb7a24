"""The tuned DecoderLens beside the raw one, on items that it was not fitted on. Needs a mirror."""

from pathlib import Path

import pandas as pd

from benchmarks.measure import timed
from twinlens import decoder_lens, load, score, tune
from twinlens.datasets.speech import read_manifest
from twinlens.tables.reading import read_lines

FITTED_SENTENCES, TESTED_SENTENCES = 400, 64
TESTED_LANGUAGES = ["en", "es", "fr"]
OTHER_LANGUAGES = ["pt", "nl", "de", "it", "ja", "ar", "fa", "tr"]


def text(sources, device):
    english, french = (
        read_lines(next(Path(sources.origin("flores")).rglob(f"{name}.devtest")))
        for name in ("eng", "fra")
    )
    rows = pd.DataFrame({"text": english, "reference": french})
    rows["text"] = "translate English to French: " + rows["text"]
    tested = rows[FITTED_SENTENCES:].sample(TESTED_SENTENCES, random_state=0)  # other articles
    _compare(load("google/flan-t5-small", device), rows[:FITTED_SENTENCES], tested, 72)


def speech(sources, device):
    manifest = sources.file("speech", "manifest.tsv")
    languages = TESTED_LANGUAGES + OTHER_LANGUAGES
    clips = pd.concat(read_manifest(manifest, name).assign(language=name) for name in languages)
    clips = clips.reset_index().rename(columns={"sentence": "reference"})
    clips = clips[["path", "language", "reference"]]
    tested = clips[clips["language"].isin(TESTED_LANGUAGES)][1::2]
    _compare(load("openai/whisper-base", device), clips.drop(tested.index), tested, 48)


def _compare(pair, fitted, tested, new_tokens):
    seconds, lens = timed(lambda: tune(pair, fitted, sublayers=False))
    print(f"fitted on {len(fitted)} items in {seconds:.0f} s, and tested on {len(tested)} others")
    references = tested["reference"].tolist()
    inputs = tested.drop(columns="reference")
    for name, tuned in (("raw", None), ("tuned", lens)):
        seconds, table = timed(
            lambda tuned=tuned: decoder_lens(pair, inputs, tuned=tuned, max_new_tokens=new_tokens)
        )
        own = score(table, references)
        estimates = map("{:.1f} [{:.1f}, {:.1f}]".format, own["score"], own["low"], own["high"])
        print(f"{name}, chrF:", *estimates)
        by_chance = score(table, references[1:] + references[:1])["score"]
        print("  against another item's reference:", *by_chance.round(1))
        print("  WER:", *score(table, references, "wer")["score"].round(2))
        tokenizer = getattr(pair[1], "tokenizer", pair[1])
        written = tokenizer(table["output"].tolist(), add_special_tokens=False)["input_ids"]
        tokens = sum(map(len, written)) + (~table["truncated"]).sum()
        print(f"  {1000 * seconds / tokens:.2f} ms a token, over {tokens} tokens")
