"""Few-shot prompts for word translation and cloze, each ending on an opening quote."""

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from twinlens.errors import TwinlensError
from twinlens.text.folding import fold
from twinlens.text.languages import language_name

BLANK = '"___"'
GLOSS_WORDS = 3, 25
QUESTIONS = {"translation": 'English: "{source}" - {language}: "', "cloze": '{clue} Answer: "'}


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


def prompted_items(
    entries: pd.DataFrame,
    task: str,
    language: str,
    items: int,
    shots: int,
    shot_sets: int,
    seed: int,
    question: str | None = None,
    chat: bool = False,
) -> pd.DataFrame:
    """Sample items, and give each a set of shots that holds neither its word nor its answers.

    The shots come from entries that are not tested, unless there are too few of those.
    `question` is a line with {source}, {language} or {clue} in it, up to where the answer starts.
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

    def ask(entry: dict) -> str:
        line = question or QUESTIONS[task]
        return line.format_map(entry | {"language": language_name(language)}).rstrip()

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
        lines = [_answered(ask(shot), shot["listed"][0]) for shot in examples if shot]
        prompt = "\n".join([*lines, ask(entry)])
        rows.append(entry | {"shot_set": shot_set, "prompt": prompt})
    table = pd.DataFrame(rows).assign(task=task, language=language)
    table = table.assign(chat=True) if chat else table
    return table.drop(columns="clue", errors="ignore").reset_index(names="item")


def _answered(question: str, answer: str) -> str:
    return f'{question}{answer}"' if question.endswith('"') else f"{question} {answer}"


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
