"""What every rule's script needs: its files and its settings."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from twinlens.io.files import atomic
from twinlens.io.tables import export, read_table, stack_frames, table_writer
from twinlens.io.versions import package_versions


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
        """Every input. The rule's `labels` can give columns to the rows of each folder."""
        labels = self.params.get("labels", {})
        tables = {}
        for name, paths in self.input.items():
            tables[name] = stack_frames(
                read_table(path).assign(**labels.get(str(Path(path).parent), {}))
                for path in ([paths] if isinstance(paths, str) else paths)
            )
        return tables

    def outputs_with_items(self, columns: list[str] | None = None) -> pd.DataFrame:
        """Each row of the input `outputs`, after these columns of its item."""
        items = self.read("item_list", columns)
        return items.merge(self.read("outputs"), on="item", validate="one_to_many")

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
