"""From the words that were typed to a command, and from its faults to one message."""

import io
import os
import sys
from collections.abc import Sequence

from twinlens.cli.parser import parse
from twinlens.errors import TwinlensError, plain_warnings
from twinlens.pipeline.launch import run_workflow

INTERRUPTED, BROKEN_PIPE = 130, 141  # as a shell reports those signals


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command in `arguments`, by default those of this process."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a token's letters
    try:
        with plain_warnings(said=set()):
            _dispatch(arguments)
    except TwinlensError as error:
        sys.exit(f"twinlens: {error}")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        sys.exit(BROKEN_PIPE)


def _dispatch(arguments: list[str]) -> None:
    if arguments[:1] == ["run"]:
        run_workflow(arguments[1:])
    _quieten_libraries()
    if arguments[:1] == ["doctor"]:
        from twinlens.pipeline.doctor import doctor  # it imports Snakemake

        sys.exit(doctor(arguments[1:]))
    command, options = parse(arguments)
    from twinlens.cli.commands import run_command  # after parsing, so that --help needs no pandas

    run_command(command, options)


def _quieten_libraries() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
