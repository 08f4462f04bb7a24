"""What every rule's script needs: its files, its settings, a log, and errors as one message."""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from twinlens.errors import TwinlensError
from twinlens.io.files import atomic
from twinlens.io.tables import export, read_table, table_writer
from twinlens.io.versions import package_versions
from twinlens.pipeline.gpus import own_gpus

log = logging.getLogger("twinlens")


class Job:
    def __init__(self, snakemake: Any) -> None:
        self.input, self.output = snakemake.input, snakemake.output
        self.params, self.wildcards = snakemake.params, snakemake.wildcards
        self.resources, self.config = snakemake.resources, snakemake.config

    @cached_property
    def model(self) -> dict[str, Any]:
        """What `fetch_model` noted about this job's model."""
        return json.loads(Path(self.input.model).read_text())

    @property
    def placement(self) -> dict[str, Any]:
        """Where and how to load the model, as the lenses' keyword arguments."""
        pickles = self.config["allow_pickle"]
        return {"device": self.params.device, "dtype": self.params.dtype, "allow_pickle": pickles}

    def read(self, name: str, columns: list[str] | None = None) -> pd.DataFrame:
        return read_table(self.input.get(name), columns)

    def read_all(self) -> dict[str, pd.DataFrame]:
        return {name: read_table(paths) for name, paths in self.input.items()}

    def shard(self) -> pd.DataFrame:
        """This job's run of the items."""
        items = self.read("item_list").iloc[: self.params.max_items]
        index, count = (int(number) for number in self.wildcards.shard.split("of"))
        return items.iloc[len(items) * (index - 1) // count : len(items) * index // count]

    def write(self, name: str, frame: pd.DataFrame) -> None:
        """Write Parquet, and a CSV copy too where the rule names one."""
        paths = self.output.get(name)
        for path in [paths] if isinstance(paths, str) else paths:
            export(frame, path, self.metadata())

    def write_all(self, tables: dict[str, pd.DataFrame]) -> None:
        for name, frame in tables.items():
            self.write(name, frame)

    def writer(self, name: str) -> AbstractContextManager[Callable[[pd.DataFrame], None]]:
        return table_writer(self.output.get(name), self.metadata())

    def write_text(self, name: str, text: str) -> None:
        with atomic(self.output.get(name)) as scratch:
            scratch.write_text(text, encoding="utf-8")

    def metadata(self) -> dict[str, Any]:
        about = {"settings": dict(self.params.items()), "packages": package_versions()}
        if str(self.input.get("model")).endswith(".json"):
            about |= {"model": self.model["id"], "revision": self.model["revision"]}
        return about


@contextmanager
def current_job() -> Iterator[Job]:
    snakemake = vars(sys.modules["__main__"])["snakemake"]
    logging.basicConfig(filename=snakemake.log[0], filemode="w", format="%(asctime)s %(message)s")
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
    log.info("Running %s with %s on %d threads", snakemake.rule, __file__, snakemake.threads)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(snakemake.threads)
    try:
        with own_gpus(snakemake.resources.get("gpu", 0), Path(".snakemake/twinlens/gpus")):
            yield Job(snakemake)
    except (TwinlensError, OSError) as error:
        log.error("%s", error)
        sys.exit(f"twinlens: {error}")
    except BaseException:
        log.exception("Failed")
        raise
    log.info("Done")
