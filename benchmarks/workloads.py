"""The benchmarks' inputs. Packaged samples are repeated until there are enough."""

from itertools import cycle, islice
from pathlib import Path

from twinlens.datasets.muse import read_muse
from twinlens.datasets.speech import read_manifest
from twinlens.tables.audio import load_clip
from twinlens.tables.reading import read_lines

NEW_TOKENS = 48


def sentences(sources, count):
    lines = read_lines(next(Path(sources.origin("flores")).rglob("eng.devtest")))
    return [f"translate English to French: {line}" for line in islice(cycle(lines), count)]


def clips(sources, count):
    paths = read_manifest(sources.file("speech", "manifest.tsv"), "en")["path"]
    return [load_clip(path, path) for path in islice(cycle(paths), count)]


def five_shot_prompts(sources, count):
    pairs = read_muse(sources.muse("es")).drop_duplicates("source")
    pairs = pairs[(pairs["source"].str.len() > 3) & (pairs["source"] != pairs["translation"])]
    lines = [f'English: "{source}" - Spanish: "{answer}"' for source, answer in pairs.to_numpy()]
    shots = "\n".join(lines[:5])
    return [f"{shots}\n{line[: line.rindex(': ') + 3]}" for line in islice(cycle(lines[5:]), count)]
