"""Few-shot prompts for word translation and cloze, each ending on an opening quote."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from twinlens.errors import TwinlensError
from twinlens.io.inputs import read_columns
from twinlens.text.folding import fold
from twinlens.text.languages import language_name

BLANK = '"___"'
GLOSS_WORDS = 3, 25


def content_words(senses: pd.DataFrame) -> pd.DataFrame:
    """Each word's main sense, leaving out stop words, names and very short words."""
    main = senses[senses["rank"] == 0].sort_values("attested", ascending=False, kind="stable")
    named = main.loc[main["is_name"] & main["synset"].str.endswith("n"), "word"]
    main = main.drop_duplicates("word")
    unattested_name = main["word"].isin(named) & (main["attested"] == 0)
    excluded = main["is_name"] | unattested_name | main["word"].isin(ENGLISH_STOP_WORDS)
    return main[~excluded & main["word"].str.fullmatch("[a-z]{3,}")].set_index("word")


def muse_entries(
    muse: pd.DataFrame, senses: pd.DataFrame, foreign: pd.DataFrame, task: str, vocabulary: int
) -> pd.DataFrame:
    """Frequent content words, with MUSE's translations (`listed`) and all accepted `answers`."""
    words = content_words(senses)
    frequent = muse["source"].isin(muse["source"].drop_duplicates().head(vocabulary))
    pairs = muse[frequent & muse["source"].isin(words.index)]
    pairs = pairs[pairs["source"] != pairs["translation"].map(fold)]
    listed = pairs.groupby("source", sort=False)["translation"].agg(list)
    linked = senses[senses["word"].isin(listed.index)].merge(
        foreign, on="synset", validate="many_to_many"
    )
    linked = linked[linked["word_x"] != linked["word_y"].map(fold)]
    more = linked.groupby("word_x")["word_y"].agg(list)
    answers = [list(dict.fromkeys(own + more.get(word, []))) for word, own in listed.items()]
    entries = pd.DataFrame({"source": listed.index, "listed": listed.tolist(), "answers": answers})
    if task == "translation":
        return entries
    main = words.loc[entries["source"]]
    clues = [_clue(*sense) for sense in zip(main.index, main["synset"], main["gloss"], strict=True)]
    return entries.assign(clue=clues).dropna(subset="clue")


def own_entries(path: str | Path, task: str) -> pd.DataFrame:
    """A user's table. Several rows for one word, or one clue, give several answers."""
    clue = ["clue"] if task == "cloze" else []
    rows = read_columns(path, ["source", "answer|translation", *clue])
    rows["source"] = rows.groupby(rows["source"].map(fold))["source"].transform("first")
    entries = rows.groupby(["source", *clue], sort=False)["answer"].agg(list).reset_index()
    return entries.assign(listed=entries["answer"]).rename(columns={"answer": "answers"})


def prompted_items(
    entries: pd.DataFrame,
    task: str,
    language: str,
    items: int,
    shots: int,
    shot_sets: int,
    seed: int,
) -> pd.DataFrame:
    """Sample items, and give each a set of shots that holds neither its word nor its answers.

    The shots come from entries that are not tested, unless there are too few of those.
    """
    if len(entries) <= shots:
        raise TwinlensError(f"{shots} shots need over {shots} words, and there are {len(entries)}.")
    rng = np.random.default_rng(seed)
    records = entries.to_dict("records")
    # The commonest words make the clearest examples, and they come first.
    pool = rng.permutation(min(len(records), max(200, 2 * shots * shot_sets))).tolist()
    spare = len(records) > 4 * shots * shot_sets
    reserved = set(pool[: shots * shot_sets]) if spare else set()
    chosen = [place for place in rng.permutation(len(records)) if place not in reserved][:items]

    rows = []
    for order, place in enumerate(chosen):
        entry, shot_set = records[place], order % shot_sets
        candidates = (records[other] for other in np.roll(pool, -shot_set * shots))
        examples = [
            next((s for s in candidates if not _leaks(s, entry)), None) for _ in range(shots)
        ]
        if None in examples:
            raise TwinlensError(
                f"Too few words are unlike {entry['source']!r} to give {shots} shots."
            )
        lines = [f'{_question(s, task, language)}{s["listed"][0]}"' for s in examples if s]
        prompt = "\n".join([*lines, _question(entry, task, language)])
        rows.append(entry | {"shot_set": shot_set, "prompt": prompt})
    table = pd.DataFrame(rows).assign(task=task, language=language)
    return table.drop(columns="clue", errors="ignore").reset_index(names="item")


def _question(entry: dict, task: str, language: str) -> str:
    if task == "cloze":
        return f'{entry["clue"]} Answer: "'
    return f'English: "{entry["source"]}" - {language_name(language)}: "'


def _leaks(shot: dict, entry: dict) -> bool:
    shown = {fold(shot["source"]), *map(fold, shot["listed"])}
    shown |= set(fold(shot.get("clue", "")).strip(".").replace(",", " ").split())
    return bool(shown & {fold(entry["source"]), *map(fold, entry["answers"])})


def _clue(word: str, synset: str, gloss: str) -> str | None:
    """A definition with a blank, unless it gives the word away."""
    stem = word[: max(4, len(word) - 3)]
    fits = GLOSS_WORDS[0] <= len(gloss.split()) <= GLOSS_WORDS[1]
    if stem in gloss.lower() or not fits or '"' in gloss:
        return None
    verb = {"n": "is", "v": "means to"}.get(synset[-1], "means")
    return f"{BLANK} {verb} {gloss.removeprefix('to ') if verb == 'means to' else gloss}."
