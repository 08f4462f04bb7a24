from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from twinlens.pipeline.running import current_job
from twinlens.studies.ffn.summary import COLUMNS, summarise
from twinlens.tables.parquet import read_parquet, stack_frames


def tables_in(folder: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    for name, paths in job.input.items():
        shards = [path for path in paths if Path(path).parent == folder]
        yield name, stack_frames(read_parquet(path, COLUMNS.get(name)) for path in shards)


with current_job() as job:
    folders = (Path(path).parent for path in job.input.judged)
    runs = ((folder.parent.name, folder.name, dict(tables_in(folder))) for folder in folders)
    job.write_all(summarise(runs, **job.params.options))
