"""What a run prints: a line for each job, then the verdicts and where the report is.

Warnings and errors are printed in full, and Snakemake's log file still holds everything.
"""

import logging
import time
from pathlib import Path
from typing import Any

import pandas as pd
from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from twinlens.views.report.verdicts import NOT_RUN, by_claim, tally

HIDDEN_EVENTS = {
    LogEvent.JOB_STARTED,
    LogEvent.JOB_FINISHED,
    LogEvent.RESOURCES_INFO,
    LogEvent.GROUP_INFO,
}
HIDDEN_MESSAGES = ("Select jobs", "Activating conda", "Conda environments:", "Removing temporary")
NOTHING_TO_DO = "Nothing to be done"


class Progress(logging.Filter):
    """Stands between Snakemake's log and the terminal."""

    def __init__(self, results: str | Path, terminal: logging.StreamHandler) -> None:
        super().__init__()
        self.results = Path(results)
        self.terminal = terminal
        self.done = self.total = 0
        self.builds_report = False

    def filter(self, record: logging.LogRecord) -> bool:
        """Whether Snakemake's own wording of the record is shown."""
        if record.levelno >= logging.WARNING:
            return True
        fields: dict[str, Any] = vars(record)
        match fields.get("event"):
            case LogEvent.RUN_INFO:
                self.total = fields["stats"]["total"]
                self.builds_report = "build_report" in fields["stats"]
            case LogEvent.JOB_INFO:
                job = " ".join([fields["rule_name"], *filter(None, fields["wildcards"].values())])
                self._say_progress(f"starting {job}")
            case LogEvent.PROGRESS:
                self._count(fields["done"], fields["total"])
            case None if str(record.msg).startswith(NOTHING_TO_DO):
                self._say(f"{record.msg}\n{ending(self.results, with_report=True)}")
            case None if str(record.msg).startswith("Elapsed time") and self.done == self.total:
                self._say(f"{record.msg}\n{ending(self.results, self.builds_report)}")
            case event:
                return event not in HIDDEN_EVENTS and not str(record.msg).startswith(
                    HIDDEN_MESSAGES
                )
        return False

    def _count(self, done: int, total: int) -> None:
        # A cluster starts many jobs at once, so say something as each tenth of them ends, too.
        another_tenth = 10 * done // total > 10 * self.done // total
        self.done, self.total = done, total
        if another_tenth:
            self._say_progress(f"{done / total:.0%}")

    def _say_progress(self, text: str) -> None:
        count = f"{self.done:>{len(str(self.total))}} of {self.total} done"
        self._say(f"{time.strftime('%H:%M:%S')}  {count}  {text}")

    def _say(self, text: str) -> None:
        print(text, file=self.terminal.stream, flush=True)


def show_progress(results: str | Path) -> None:
    """Shorten what this run prints. `--verbose` keeps Snakemake's own output."""
    if logger.isEnabledFor(logging.DEBUG):
        return
    for handler in logger.handlers:
        is_file = isinstance(handler, logging.FileHandler)
        if isinstance(handler, logging.StreamHandler) and not is_file:
            handler.addFilter(Progress(results, handler))


def ending(results: Path, with_report: bool) -> str:
    """The verdicts in a line and the report's path, or else where the results are."""
    report, claims = results / "report.html", results / "claims.csv"
    if not (with_report and report.exists() and claims.exists()):
        return f"Results: {results.absolute()}"
    verdicts = list(by_claim(pd.read_csv(claims)).values())
    lines = [tally(verdicts)] if set(verdicts) - {NOT_RUN} else []
    return "\n".join([*lines, f"Report: {report.absolute()}"])
