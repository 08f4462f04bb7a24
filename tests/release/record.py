"""Record what commit 60da3f3 offers and writes, in `offered.json` and `written.zip`.

It runs on a checkout of that commit, and never on today's code:

    git worktree add ../release 60da3f3
    PYTHONPATH=../release/src:../release/tests python tests/release/record.py
"""

# ruff: noqa: I001  (the modules are those of that commit)
import argparse
import inspect
import json
import os
import re
import shutil
import tempfile
import zipfile
from dataclasses import asdict
from functools import partial
from pathlib import Path
from unittest import mock

import tiny
import world

import twinlens
from twinlens import cli
from twinlens.logic import training
from twinlens.logic.checkpoints import TrainingState
from twinlens.logic.generate import random_formulas
from twinlens.logic.model import LogicConfig, build_tokenizer
from twinlens.workflow.config import resolve_config

HERE = Path(__file__).parent.resolve()
PROMPTS = ['English: "dog" - Spanish: "', "=1+1, null"]
FORMULAS = ["& ! a | b c", "xor a b"]
SMALL_LOGIC = {"layers": 1, "heads": 2, "encoder_width": 16, "decoder_width": 8}
RECIPE = training.Recipe(4, 32, "adam", 0.01, 2, 0.1, 16, 2)
# Between them, these call for every rule.
RUNS = {
    "quick": {},
    "paper": {
        "preset": "paper",
        "save_states": True,
        "ffn": {"models": ["llama-3.1-8b"], "translation": ["es"], "lexicon": ["es"], "shards": 2},
        "capitals": {"models": ["flan-t5-large"]},
        "logic": {"seeds": [1]},
        "translation": {"directions": ["en-fr"], "shards": 1},
        "speech": {"models": ["whisper-base"], "languages": ["es"], "shards": 1},
    },
}
# The keys that no preset sets.
OWN_DATA = {
    "datasets": {"muse": {"source": "words", "sha256": {"en-es.txt": None}}},
    "ffn": {"files": {"mine": {"path": "a.csv", "language": "es", "task": "cloze"}}},
    "translation": {"files": {"mine": {"path": "a.tsv", "direction": "en-de"}}},
}


def functions():
    calls = {name: getattr(twinlens, name) for name in twinlens.__all__}
    return {
        name: [
            {"name": argument.name, "kind": argument.kind.name}
            | ({} if argument.default is argument.empty else {"default": argument.default})
            for argument in inspect.signature(call).parameters.values()
        ]
        for name, call in calls.items()
        if inspect.isfunction(call)
    }


def flags():
    """For each command and flag: words to type, and the options that they gave."""
    found = {}
    for command in ("ffn", "decoder"):
        with mock.patch.object(
            argparse.ArgumentParser, "parse_intermixed_args", autospec=True
        ) as f:
            cli._parse([command])
        for action in f.call_args[0][0]._actions[1:]:
            for flag in action.option_strings:
                value = ["0,4-6"] if flag == "--layers" else ["2"] * (action.nargs != 0)
                words = [command, "MODEL", "one", flag, *value, "two"]
                found[" ".join(words)] = cli._parse(words)
    return found


def paths(folder, config):
    summary = world.run(folder, config, "--summary")
    return sorted(re.findall(r"^((?:results|downloads)/\S+)\t", summary, re.MULTILINE))


def offered(folder):
    configs = {name: {"preset": name} for name in ("quick", "laptop", "paper")} | {"own": OWN_DATA}
    return {
        "names": twinlens.__all__,
        "functions": functions(),
        "flags": flags(),
        "configs": {
            name: resolve_config(given, world.ROOT / "config").model_dump()
            for name, given in configs.items()
        },
        "rules": sorted(
            re.findall(r"^\w+(?= \(|$)", world.run(folder, {}, "--list-rules"), re.MULTILINE)
        ),
        "make": re.search(r"\.PHONY: (.*)", (world.ROOT / "Makefile").read_text())[1].split(),
        "runs": {name: {"config": c, "paths": paths(folder, c)} for name, c in RUNS.items()},
    }


def write_lens_tables():
    tiny.save(tiny.decoder("llama"), "llama")
    tiny.save(tiny.encoder_decoder("t5"), "t5")
    for suffix in ("parquet", "csv", "tsv", "json", "jsonl"):
        cli.main(["ffn", "llama", *PROMPTS, "-k", "3", "--output", f"ffn.{suffix}"])
        options = ["--max-new-tokens", "4", "--save-states", "states.parquet"]
        cli.main(["decoder", "t5", *PROMPTS, *options, "--output", f"decoder.{suffix}"])
    twinlens.ffn_lens("llama", PROMPTS, k=3).to_parquet("by-pandas.parquet")


def write_logic():
    """A small model, and its training as it stood at the first of two checkpoints."""
    examples = random_formulas(60, 6, 0, held_out=False)
    examples.to_parquet("examples.parquet")
    save = TrainingState.save

    def keeping_the_first(state, folder):
        save(state, folder)
        if not Path("checkpoint").exists():
            shutil.copytree(folder, "checkpoint")

    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.object(training, "LogicConfig", partial(LogicConfig, **SMALL_LOGIC)),
        mock.patch.object(TrainingState, "save", keeping_the_first),
    ):
        model, curve = training.train(examples, RECIPE, 0, Path(scratch))
    tiny.save((model, build_tokenizer()), "logic")
    curve.to_parquet("curve.parquet")
    cli.main(["decoder", "logic", *FORMULAS, "--output", "logic.parquet"])
    settings = {"prompts": PROMPTS, "formulas": FORMULAS, "recipe": asdict(RECIPE)}
    Path("settings.json").write_text(json.dumps(settings | {"size": SMALL_LOGIC}))


def write_workflow_tables(folder):
    """Every table of a run on tiny random models and generated data."""
    config = world.changed(
        world.tiny_config(Path()),
        save_states=False,
        ffn={"items": 4},
        logic={"evaluation": 3, "checkpoint_evaluation": 2},
        translation={"sentences": 2},
    )
    world.run(Path(), config)
    kept = ("**/*.parquet", "claims.csv", "*/tables/claims.csv")
    for path in (path for pattern in kept for path in Path("results/tiny").glob(pattern)):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / path)


def main():
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as written:
        os.chdir(work)
        (HERE / "offered.json").write_text(json.dumps(offered(Path(work)), indent=1) + "\n")
        write_workflow_tables(Path(written))
        os.chdir(written)
        write_lens_tables()
        write_logic()
        with zipfile.ZipFile(HERE / "written.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(path for path in Path().rglob("*") if path.is_file()):
                archive.write(path)


if __name__ == "__main__":
    main()
