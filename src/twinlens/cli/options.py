"""Every option of the command line, once. Each has the name of the library's argument."""

import argparse
import re
from typing import Any

from twinlens.limits import HIGHEST


def layer_list(text: str) -> list[int]:
    """`0,4-6` is 0, 4, 5 and 6."""
    layers: list[int] = []
    for span in text.split(","):
        ends = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", span)
        if not ends or int(ends[2] or ends[1]) < int(ends[1]):
            raise argparse.ArgumentTypeError(f"{text!r} is not a list like 0,4-6")
        first, last = int(ends[1]), int(ends[2] or ends[1])
        if last > HIGHEST["layers"]:
            raise argparse.ArgumentTypeError(f"a layer may be at most {HIGHEST['layers']:,}")
        layers += range(first, last + 1)
    return layers


def positions(text: str) -> str | list[int]:
    """Token indices such as `0,-1`, or else text. Digits in double quotes are text."""
    if re.fullmatch(r"-?\d+(?:,-?\d+)*", text):
        return [int(index) for index in text.split(",")]
    return text[1:-1] if re.fullmatch(r'"[-\d,]+"', text) else text


def _option(*flags: str, help: str, **settings: Any) -> tuple[tuple[str, ...], dict[str, Any]]:
    return flags, {"help": help, **settings}


def _whole(*flags: str, help: str) -> tuple[tuple[str, ...], dict[str, Any]]:
    return _option(*flags, help=help, type=int, metavar="N")


def _switch(*flags: str, help: str) -> tuple[tuple[str, ...], dict[str, Any]]:
    return _option(*flags, help=help, action="store_true")


def _repeated(*flags: str, help: str, of: str = "TEXT") -> tuple[tuple[str, ...], dict[str, Any]]:
    return _option(*flags, help=help, action="append", metavar=of)


OPTIONS = {
    # What is read and written
    "input_file": _option(
        "--input",
        metavar="FILE",
        help="a .txt with one input a line, or a table with a text or path column",
    ),
    "outputs": _repeated(
        "--output",
        of="FILE",
        help="a table (.csv, .tsv, .json, .jsonl, .parquet, .xlsx), a page (.html) or a figure "
        "(.png, .pdf, .svg); may be repeated",
    ),
    "lens_file": _option(
        "--output", metavar="FILE", required=True, help="the tuned lens, as safetensors"
    ),
    "chat": _switch("--chat", help="send each prompt as a user's message, in the chat template"),
    "system": _option("--system", metavar="TEXT", help="a system message; implies --chat"),
    "assistant": _option(
        "--assistant", metavar="TEXT", help="how the model's reply begins; implies --chat"
    ),
    # The FFN Lens and its kin
    "targets": _repeated(
        "--target",
        "--targets",
        help="the text to explain, if not the model's own; once, or for each",
    ),
    "contrast": _repeated("--contrast", help="explain the target rather than this text"),
    "reading": _option("--reading", help="span (default), erasure or weighted"),
    "centre": _option(
        "--centre",
        action=argparse.BooleanOptionalAction,
        help="take out the vocabulary's mean logit (default: with all but span)",
    ),
    "positions": _option(
        "--positions",
        type=positions,
        help="token indices such as 2,-1, a part of the prompt (its last token), or all",
    ),
    "source_words": _repeated(
        "--source-word",
        "--source-words",
        of="WORD",
        help="the English word in question; adds stages",
    ),
    "lexicon": _option("--lexicon", help="for stages: packaged (default), official, or a mirror"),
    "k": _whole("-k", "--k", help="critical units in each layer (default: 1%% of the width)"),
    "keys": _option("--keys", help="gate (default), up, both or raw"),
    "top": _whole("--top", help="tokens to read from each layer (default: 5)"),
    "min_votes": _whole("--min-votes", help="votes that a stage needs (default: 1)"),
    "encoder_layer": _whole(
        "--encoder-layer", help="of an encoder-decoder: the layer that its decoder reads"
    ),
    "units": _option(
        "--units", metavar="TABLE", required=True, help="a table that `twinlens ffn` saved"
    ),
    "seed": _whole("--seed", help="for what is drawn at random (default: 0)"),
    "layer": _whole("--layer", help="where to start (default: the layer that adds most)"),
    "depth": _whole("--depth", help="steps to trace back (default: 2)"),
    "edges": _whole("--edges", help="sources of each kind to name at each step (default: 5)"),
    # The DecoderLens
    "layers": _option("--layers", type=layer_list, help="such as 0,4-6 (default: all)"),
    "max_new_tokens": _whole("--max-new-tokens", help="the cap on each output (default: 64)"),
    "language": _option(
        "--language",
        help="the language spoken (default: the model's own, or en); in score, the references'",
    ),
    "task": _option("--task", help="transcribe (default) or translate"),
    "source_language": _option("--source-language", help="for models with language tags, as NLLB"),
    "target_language": _option("--target-language", help="likewise"),
    "num_beams": _whole("--num-beams", help="above 1, beam search"),
    "save_states": _option(
        "--save-states", metavar="FILE", help="write the encoder's states to Parquet"
    ),
    "tuned": _option("--tuned", metavar="FILE", help="a lens that `twinlens tune` saved"),
    "sublayers": _option(
        "--sublayers",
        action=argparse.BooleanOptionalAction,
        help="also the sites after each attention block (default: only in tune)",
    ),
    "references": _repeated(
        "--references",
        "--reference",
        of="TEXT_OR_FILE",
        help="the right output of each input, or a .txt or table that holds them all",
    ),
    "metric": _option("--metric", help="chrf (default), bleu, wer, cer, exact or contains"),
    "by": _repeated("--by", of="COLUMN", help="score this column's groups apart"),
    # Where the model runs
    "device": _option("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)"),
    "dtype": _option("--dtype", help="float32, bfloat16 or float16"),
    "batch_size": _whole("--batch-size", help="inputs at a time (default: as many as fit)"),
    "memory_gb": _option("--memory-gb", type=float, help="the memory that a batch may take"),
    "revision": _option("--revision", help="a branch, tag or commit on the hub"),
    "allow_pickle": _switch("--allow-pickle", help="load weights that are not safetensors"),
}
