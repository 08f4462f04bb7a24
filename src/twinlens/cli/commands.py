"""What each command does: read, check, call the library, save and print."""

from pathlib import Path
from typing import Any

import pandas as pd

import twinlens
from twinlens.cli.given import as_chats, checked_options, given_inputs, own_prompts
from twinlens.cli.parser import Command
from twinlens.cli.saving import check_files, save
from twinlens.errors import TwinlensError
from twinlens.tables.inputs import Inputs
from twinlens.tables.kinds import OWN_COLUMNS
from twinlens.tables.reading import users_columns
from twinlens.tables.storing import joined, read_table

READ_FILES = ("input_file", "tuned", "units")
WRITTEN_FILES = {"save_states": "--save-states", "lens_file": "--output"}


def run_command(command: Command, options: dict[str, Any]) -> None:
    """Run a command with the options that `parse` gave."""
    outputs = options.pop("outputs", [])
    model, typed = options.pop("model", None), options.pop("inputs", [])
    paths = options.pop("tables", [])
    read = [model, *typed, *paths, *map(options.get, READ_FILES), *options.get("references", [])]
    written = {flag: options[name] for name, flag in WRITTEN_FILES.items() if name in options}
    check_files(outputs, written, read)
    options = checked_options(options)

    if paths:
        tables = _from_tables(command, paths, outputs, options)
    elif command.function == "ablate":
        tables = [_ablate(model, typed, options)]
    else:
        inputs = _inputs(typed, options)
        check_files(outputs, written, inputs.files())
        if command.function == "tune":
            _tune(model, inputs, options)
            return
        _check_room(inputs, outputs)
        table = getattr(twinlens, command.function)(model, inputs, **options)
        tables = [with_input_columns(table, inputs)]
    save(tables, outputs)
    _print(command, tables, outputs)


def with_input_columns(table: pd.DataFrame, inputs: Inputs) -> pd.DataFrame:
    """A table with the columns of the rows that its items came from."""
    if inputs.rows is None or "item" not in table:
        return table
    theirs = users_columns(inputs.rows, taken={*OWN_COLUMNS, *table, "references"})
    return table.assign(**theirs.iloc[table["item"]].set_axis(table.index))


def _inputs(typed: list[str], options: dict[str, Any]) -> Inputs:
    inputs = given_inputs(typed, options.pop("input_file", None))
    system, assistant = options.pop("system", None), options.pop("assistant", None)
    if options.pop("chat", False) or system is not None or assistant is not None:
        return as_chats(inputs, system, assistant)
    return inputs


def _check_room(inputs: Inputs, outputs: list[str]) -> None:
    """A workbook will hold the inputs too, so find out now if they are too long for it."""
    if any(Path(path).suffix.lower() == ".xlsx" for path in outputs):
        typed = pd.DataFrame({"input": inputs.items})
        from twinlens.tables.workbooks import check_fits

        check_fits(typed if inputs.rows is None else inputs.rows)


def _tune(model: str, inputs: Inputs, options: dict[str, Any]) -> None:
    path = options.pop("lens_file")
    twinlens.tune(model, inputs, **options).save(path)
    print(f"Wrote a lens fitted on {len(inputs)} input(s) to {path}")


def _ablate(model: str, typed: list[str], options: dict[str, Any]) -> pd.DataFrame:
    path, layers = options.pop("units"), options.pop("layers", None)
    units = read_table(path)
    if not {"item", "layer", "units"} <= set(units):
        raise TwinlensError(f"{path} is no FFN Lens table: it needs item, layer and units.")
    if layers is not None:
        if absent := sorted(set(layers) - set(units["layer"])):
            raise TwinlensError(f"{path} has no layer {absent[0]}.")
        units = units[units["layer"].isin(layers)]
    if typed or "input_file" in options:
        inputs = _inputs(typed, options)
    elif options.keys() & {"chat", "system", "assistant"}:
        raise TwinlensError(f"{path} holds whole prompts, so leave out the options for chats.")
    else:
        inputs = own_prompts(units, path)
    return with_input_columns(twinlens.ablate(model, inputs, units, **options), inputs)


def _from_tables(
    command: Command, paths: list[str], outputs: list[str], options: dict[str, Any]
) -> list[pd.DataFrame]:
    if command.function == "plot" and not outputs:
        raise TwinlensError("Name the figure with --output, such as layers.png or layers.pdf.")
    tables = [read_table(path) for path in paths]
    if command.function != "score":
        return tables
    references = options.pop("references", None)
    return [twinlens.score(table, references, **options) for table in tables]


def _print(command: Command, tables: list[pd.DataFrame], outputs: list[str]) -> None:
    if command.function in ("plot", "show") and outputs:
        print(f"Wrote {' and '.join(outputs)}")
        return
    from twinlens.views.terminal import print_layers  # a refusal need not wait for this

    print_layers(joined(tables), saved_to=" and ".join(outputs))
