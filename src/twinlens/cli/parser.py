"""The commands, and the options that each takes."""

import argparse
from dataclasses import dataclass
from typing import Any

import twinlens
from twinlens.cli.options import OPTIONS

PROMPTS = "input_file outputs chat system assistant"
DECODING = "max_new_tokens language task source_language target_language"
LOADING = "device dtype revision allow_pickle"
PLACEMENT = f"batch_size memory_gb {LOADING}"


@dataclass(frozen=True)
class Command:
    function: str  # the library's
    about: str
    options: str  # keys of OPTIONS
    inputs: str | None = None  # what follows the model. Without it, the command takes saved tables.


COMMANDS = {
    "ffn": Command(
        "ffn_lens",
        "the FFN Lens: what each layer's most useful units read",
        f"{PROMPTS} targets contrast reading centre positions k keys top source_words lexicon "
        f"min_votes encoder_layer {DECODING} {PLACEMENT}",
        inputs="prompts",
    ),
    "logit": Command(
        "logit_lens",
        "the logit lens: what the model would predict after each layer",
        f"{PROMPTS} targets top positions encoder_layer {DECODING} {PLACEMENT}",
        inputs="prompts",
    ),
    "ablate": Command(
        "ablate",
        "zero the units in a saved FFN Lens table, beside as many random ones",
        f"units layers {PROMPTS} targets seed encoder_layer {DECODING} {PLACEMENT}",
        inputs="prompts (default: the table's own)",
    ),
    "chain": Command(
        "ffn_chain",
        "trace a layer's critical units back to what built their input",
        f"{PROMPTS} targets contrast layer depth edges k top {LOADING}",
        inputs="prompts",
    ),
    "decoder": Command(
        "decoder_lens",
        "the DecoderLens: decode from each layer of an encoder",
        f"input_file outputs layers {DECODING} num_beams tuned sublayers references save_states "
        f"{PLACEMENT}",
        inputs="texts or audio files",
    ),
    "tune": Command(
        "tune",
        "fit a tuned DecoderLens on unlabelled inputs",
        f"input_file lens_file sublayers source_language {PLACEMENT}",
        inputs="texts or audio files",
    ),
    "score": Command(
        "score", "score a saved DecoderLens table", "references metric language by outputs"
    ),
    "plot": Command("plot", "draw saved tables as a figure", "outputs"),
    "show": Command("show", "print saved tables, or write them as a page", "outputs"),
}
# These hand their options to Snakemake, so they are here only to be listed.
WORKFLOW_COMMANDS = {
    "run": "run the studies; takes Snakemake's options, such as --cores 2",
    "doctor": "say what would fail in a run with the same options",
}


def parse(arguments: list[str]) -> tuple[Command, dict[str, Any]]:
    """The command, and the options that were given. The others keep the library's defaults."""
    parser = argparse.ArgumentParser(prog="twinlens", description=twinlens.__doc__)
    parser.add_argument("--version", action="version", version=twinlens.__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, about in WORKFLOW_COMMANDS.items():
        subparsers.add_parser(name, help=about)
    for name, command in COMMANDS.items():
        own = subparsers.add_parser(
            name, help=command.about, description=command.about, argument_default=argparse.SUPPRESS
        )
        _add_arguments(own, command)

    chosen = _command_named(arguments[0]) if arguments else None
    if chosen is None:
        parser.parse_args(arguments[:1])  # prints the help, the version or the fault, and exits
        parser.error("name a command")
    # Inputs may come before or after options, which only a command's own parser allows.
    options = subparsers.choices[chosen].parse_intermixed_args(arguments[1:])
    return COMMANDS[chosen], vars(options)


def _command_named(word: str) -> str | None:
    """A command also answers to its function's name, such as `logit-lens`."""
    for name, command in COMMANDS.items():
        if word.replace("-", "_") in (name, command.function):
            return name
    return None


def _add_arguments(parser: argparse.ArgumentParser, command: Command) -> None:
    if command.inputs:
        parser.add_argument("model", help="a hub id or a folder")
        parser.add_argument("inputs", nargs="*", default=[], help=command.inputs)
    else:
        parser.add_argument("tables", nargs="+", metavar="TABLE", help="as saved with --output")
    for name in command.options.split():
        flags, settings = OPTIONS[name]
        parser.add_argument(*flags, dest=name, **settings)
