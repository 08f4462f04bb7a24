"""What `twinlens ffn` and `twinlens decoder` do: read inputs, run a lens, print and save."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

import twinlens
from twinlens.errors import TwinlensError
from twinlens.io.inputs import read_columns, read_lines
from twinlens.io.tables import EXPORT_FORMATS, export
from twinlens.io.versions import package_versions
from twinlens.views.terminal import print_layers

PER_INPUT = {"target": "targets", "source_word": "source_words", "language": "language"}
AUDIO = (".wav", ".flac", ".mp3", ".ogg", ".opus")


def run_lens(
    lens: str,
    model: str,
    inputs: list[str],
    input_file: str | None = None,
    output: str | None = None,
    **options: Any,
) -> None:
    if bool(inputs) == bool(input_file):
        raise TwinlensError("Give inputs on the command line or with --input, but not both.")
    for name in ("targets", "source_words"):
        if len(options.get(name, ())) == 1:
            options[name] = options[name][0]
    if input_file:
        inputs, columns = read_inputs(Path(input_file), lens)
        options = columns | options
    if output:
        _check_output(Path(output), input_file)

    table = (twinlens.ffn_lens if lens == "ffn" else twinlens.decoder_lens)(
        model, inputs, **options
    )
    if output and Path(output).suffix.lower() == ".html":
        twinlens.show(table, inputs, model).save(output)
    elif output:
        export(table, output, {"model": model, "settings": options, "packages": package_versions()})
    print_layers(table, inputs, output)


def read_inputs(path: Path, lens: str) -> tuple[list[str], dict[str, Any]]:
    """The inputs, and the options that a table gives for each. Clips are found beside the file."""
    if path.suffix.lower() == ".txt":
        table = pd.DataFrame({"text": read_lines(path)})
    else:
        optional = ["target", "source_word"] if lens == "ffn" else ["language", "path"]
        table = read_columns(path, ["text|path"], optional, strip=False)
    options = {}
    for column, option in PER_INPUT.items():
        if column in table and (cells := table[column].tolist()) and any(cells):
            if column != "target" and not all(cells):
                raise TwinlensError(f"{path} gives a {column} in some rows, but not in all.")
            options[option] = [cell or None for cell in cells]
    clips = table["path"] if "path" in table and all(table["path"]) else table["text"]
    if lens == "decoder" and clips.str.strip().str.lower().str.endswith(AUDIO).all():
        return [str(path.parent / clip.strip()) for clip in clips], options
    return table["text"].tolist(), options


def _check_output(path: Path, input_file: str | None) -> None:
    """Before the model runs, so that no work is lost."""
    formats = (*EXPORT_FORMATS, ".html")
    if path.suffix.lower() not in formats:
        raise TwinlensError(f"Cannot write {path}. Use one of {', '.join(formats)}.")
    if input_file and path.resolve() == Path(input_file).resolve():
        raise TwinlensError(f"{path} is the input file. Name another for the output.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise TwinlensError(f"Cannot write {path}: it is a folder, or {folder} takes no new files.")
