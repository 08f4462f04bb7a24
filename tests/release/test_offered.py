"""Every name that a program written for the first release could use is still there."""

import inspect
import re

import pytest
import world

import twinlens
from twinlens.cli.parser import parse
from twinlens.pipeline.config import resolve_config

# None now lets a checkpoint name its own, and otherwise means what the release had here.
NOW_NONE = {("decoder_lens", "language"): "en", ("decoder_lens", "task"): "transcribe"}
TARGETS = ["all", "fetch", "ffn", "capitals", "logic", "translation", "speech"]


def test_functions_take_the_same_arguments_with_the_same_defaults(offered):
    assert set(offered["names"]) <= set(twinlens.__all__)
    for name, arguments in offered["functions"].items():
        today = inspect.signature(getattr(twinlens, name)).parameters
        for place, old in enumerate(arguments):
            new = today[old["name"]]
            default = new.default
            if default is None:
                default = NOW_NONE.get((name, new.name))
            assert default == old.get("default", default), (name, old)
            if old["kind"] == "POSITIONAL_OR_KEYWORD":
                assert (list(today)[place], new.kind.name) == (old["name"], old["kind"])
        added = today.keys() - {old["name"] for old in arguments}
        assert all(today[new].default is not inspect.Parameter.empty for new in added)


def test_flags_give_the_same_options(offered):
    for words, old in offered["flags"].items():
        command, options = parse(words.split())
        if "outputs" in options:
            (options["output"],) = options.pop("outputs")
        assert options | {"lens": command.function.removesuffix("_lens")} == old


def leaves(config, place=()):
    if not isinstance(config, dict):
        return {place: config}
    return {k: v for key, part in config.items() for k, v in leaves(part, (*place, key)).items()}


@pytest.mark.parametrize("name", ["quick", "laptop", "paper", "own"])
def test_every_config_key_is_taken(offered, name):
    old = offered["configs"][name]
    new = resolve_config(old, world.ROOT / "config").model_dump()
    assert leaves(old).items() <= leaves(new).items()


def test_rules_and_targets_keep_their_names(offered, tmp_path):
    rules = re.findall(r"^\w+", world.run(tmp_path, {}, "--list-rules"), re.MULTILINE)
    assert set(TARGETS) <= set(offered["rules"]) <= set(rules)
    targets = re.findall(r"^([\w-]+):", (world.ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(offered["make"]) <= set(targets)


@pytest.mark.parametrize("name", ["quick", "paper"])
def test_outputs_keep_their_paths(offered, tmp_path, name):
    run = offered["runs"][name]
    paths = re.findall(r"^(\S+)\t", world.run(tmp_path, run["config"], "--summary"), re.MULTILINE)
    assert set(run["paths"]) - set(paths) == set()
