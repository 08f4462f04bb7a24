"""The `twinlens` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import twinlens
from twinlens.errors import TwinlensError


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments[:1] == ["run"]:
        run_workflow(arguments[1:])
    options = _parse(arguments)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from twinlens.cli.commands import run_lens  # after parsing, so that --help is quick

    try:
        run_lens(**options)
    except TwinlensError as error:
        sys.exit(f"twinlens: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def run_workflow(arguments: list[str]) -> None:
    """Hand over to Snakemake, with the workflow from the wheel or else from the checkout."""
    package = Path(twinlens.__file__).parent
    root = package / "_bundle" if (package / "_bundle").exists() else package.parents[1]
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(root.resolve() / "Snakefile")]
    os.execv(sys.executable, [*command, *arguments])


def _parse(arguments: list[str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser(prog="twinlens", description=twinlens.__doc__)
    parser.add_argument("--version", action="version", version=twinlens.__version__)
    commands = parser.add_subparsers(dest="lens", required=True, metavar="COMMAND")
    commands.add_parser("run", help="run the studies; takes Snakemake's options, such as --cores 2")

    ffn = _lens_parser(commands, "ffn", "the FFN Lens, on a decoder-only model", "prompts")
    add = ffn.add_argument
    add(
        "--target",
        dest="targets",
        action="append",
        metavar="TEXT",
        help="the text to explain, if not the model's own",
    )
    add(
        "--source-word",
        dest="source_words",
        action="append",
        metavar="WORD",
        help="the English word in question; adds stages",
    )
    add("--lexicon", help="for stages: packaged (default), official, or a mirror folder")
    add("-k", "--k", type=int, help="critical units in each layer (default: 1%% of the width)")
    add("--keys", help="gate (default), up, both or raw")
    add("--top", type=int, help="tokens to read from each layer (default: 5)")
    add("--min-votes", type=int, help="votes that a stage needs (default: 1)")

    decoder = _lens_parser(
        commands, "decoder", "the DecoderLens, on an encoder-decoder", "texts or audio files"
    )
    add = decoder.add_argument
    add("--layers", type=_layers, help="such as 0,4-6 (default: all)")
    add("--max-new-tokens", type=int, help="the cap on each output (default: 64)")
    add("--language", help="the language spoken (default: en)")
    add("--task", help="transcribe (default) or translate")
    add("--source-language", help="for models with language tags, such as NLLB")
    add("--target-language", help="likewise")
    add("--num-beams", type=int, help="above 1, beam search")
    add("--save-states", metavar="FILE", help="write the encoder's states to Parquet")

    # Inputs may come before or after options, which only a command's own parser allows.
    lens = parser.parse_args(arguments[:1] + ["model"] * bool(arguments)).lens
    return vars(commands.choices[lens].parse_intermixed_args(arguments[1:])) | {"lens": lens}


def _lens_parser(
    commands: argparse._SubParsersAction, name: str, about: str, inputs: str
) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name, help=about, description=about, argument_default=argparse.SUPPRESS
    )
    add = parser.add_argument
    add("model", help="a hub id or a folder")
    add("inputs", nargs="*", default=[], help=inputs)
    add(
        "--input",
        dest="input_file",
        metavar="FILE",
        help="a .txt with one input a line, or a table with a text or path column",
    )
    add("--output", metavar="FILE", help="write .csv, .tsv, .json, .jsonl, .parquet or .html")
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add("--dtype", help="float32, bfloat16 or float16")
    add("--batch-size", type=int, help="inputs at a time (default: as many as fit)")
    add("--memory-gb", type=float, help="the memory that a batch may take")
    add("--revision", help="a branch, tag or commit on the hub")
    add("--allow-pickle", action="store_true", help="load weights that are not safetensors")
    return parser


def _layers(text: str) -> list[int]:
    try:
        spans = [[int(end) for end in span.split("-")] for span in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list like 0,4-6") from None
    return [layer for span in spans for layer in range(span[0], span[-1] + 1)]
